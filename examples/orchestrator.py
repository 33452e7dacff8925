"""An editor that asks one specialist for facts, and has another write them up.

a2a-grpc serve orchestrator:editor orchestrator:researcher orchestrator:writer
a2a-grpc chat http://127.0.0.1:8080      # type otters, and then short

The specialists may be any A2A agents, anywhere: set RESEARCHER_URL and WRITER_URL.
"""

import os

from a2a_grpc import Agent, Context, Delegate, Failed, InputRequired, Rejected, TaskRejected

editor = Agent(name="Editor", description="Turns a topic into a note")
research = Delegate(
    editor, os.environ.get("RESEARCHER_URL", "http://127.0.0.1:8080/agents/researcher"), name="research"
)
writing = Delegate(editor, os.environ.get("WRITER_URL", "http://127.0.0.1:8080/agents/writer"), name="writing")


@editor.handler
async def edit(ctx: Context):
    try:
        facts = await research.ask(ctx)  # after the writer's question this gives its stored result
    except TaskRejected:
        raise Failed("The researcher knows only otters and owls") from None
    await writing.relay(ctx, facts.data)  # its text, its questions and our caller's cancel all pass through


researcher = Agent(name="Researcher", description="Looks facts up")
FACTS = {
    "otters": ["Otters live in and near water.", "Sea otters open shells with stones."],
    "owls": ["Most owls hunt at night.", "They fly almost without a sound."],
}


@researcher.handler
async def look_up(ctx: Context):
    if facts := FACTS.get(ctx.text.strip().lower()):
        return {"facts": facts}
    raise Rejected("No such topic")


writer = Agent(name="Writer", description="Writes facts up")


@writer.handler
async def write(ctx: Context):
    if ctx.answer is None:
        ctx.state["facts"] = ctx.data["facts"]
        raise InputRequired("Short or long?", schema={"enum": ["short", "long"]})
    for fact in ctx.state["facts"][: 1 if ctx.answer == "short" else None]:
        yield f"{fact}\n"
