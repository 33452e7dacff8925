"""Each of the checker's findings can be provoked, by spoiling one thing in a sound history."""

import pytest

from tests.chaos import history as rules
from tests.chaos.history import History, Watch, check


def status(name):
    return {"status": {"state": f"TASK_STATE_{name}", "message": {"parts": [{"text": "why"}]}}}


def task(name, output="", task_id="t", answers=0):
    turns = [{"role": "ROLE_USER", "parts": [{"text": words}]} for words in ["orders", *["yes"] * answers]]
    return {"id": task_id, **status(name), "artifacts": [{"parts": [{"text": output}]}], "history": turns}


def chunk(number, append=True):
    return {"artifactUpdate": {"append": append, "artifact": {"parts": [{"text": f"{number},"}]}}}


OPENING = {"task": task("SUBMITTED")}
WORKING, COMPLETED, CANCELED = ({"statusUpdate": status(name)} for name in ("WORKING", "COMPLETED", "CANCELED"))
FIRST, SECOND = chunk(0, append=False), chunk(1)
POSTS = list(enumerate([WORKING, FIRST, SECOND, COMPLETED]))


def watch(*events, ended=False):
    return {"watches": [Watch(False, [OPENING, *events], ended)]}


def history(**changes):
    sound = {
        "replies": [task("WORKING", "0,")],
        "posts": POSTS[:2] + POSTS,
        "stored": [task("COMPLETED", "0,1,")],
        **watch(WORKING, FIRST, SECOND, COMPLETED, ended=True),
    }
    return History("name", "steady", 2, True, **sound | changes)


def test_a_sound_history_passes():
    assert check(history()) == set()


@pytest.mark.parametrize(
    ("finding", "changes"),
    [
        (rules.TASK_LOST, {"stored": []}),
        (rules.TASK_LOST, {"answered": True}),
        (rules.TASK_REPEATED, {"stored": [task("COMPLETED", "0,1,"), task("COMPLETED", "0,1,", "other")]}),
        (rules.TASK_REPEATED, {"stored": [task("COMPLETED", "0,1,", answers=2)]}),
        (rules.EVENT_LOST, {"replies": [task("WORKING", "0,1,2,")]}),
        (rules.EVENT_LOST, watch(SECOND)),
        (rules.EVENT_LOST, watch(FIRST, COMPLETED)),
        (rules.EVENT_LOST, watch(FIRST, ended=True)),
        (rules.EVENT_REPEATED, {"stored": [task("COMPLETED", "0,0,1,")]}),
        (rules.EVENT_REPEATED, watch(FIRST, SECOND, SECOND)),
        (rules.EVENT_REPEATED, watch(SECOND, chunk(0))),
        (rules.CANCEL_LOST, {"cancel_tried": True, "canceled": task("CANCELED", "0,")}),
        (rules.TWO_ENDS, watch(FIRST, SECOND, CANCELED)),
        (rules.TWO_ENDS, watch(FIRST, SECOND, COMPLETED, COMPLETED)),
        (rules.TWO_ENDS, {"replies": [task("FAILED")]}),
        (rules.UNFINISHED, {"stored": [task("WORKING", "0,1,")]}),
        (rules.WRONG_END, {"stored": [task("FAILED", "0,1,")]}),
        (rules.WRONG_END, {"stored": [task("CANCELED", "0,1,")]}),
        (rules.WEBHOOK, {"posts": POSTS[::-1]}),
        (rules.WEBHOOK, {"posts": []}),
        *((rules.WEBHOOK, {"posts": POSTS[:missing] + POSTS[missing + 1 :]}) for missing in range(4)),
        (rules.ERROR, {"errors": ["INTERNAL_ERROR"]}),
    ],
)
def test_a_spoiled_one_does_not(finding, changes):
    assert finding in check(history(**changes))
