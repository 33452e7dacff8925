"""The agent that the A2A Technology Compatibility Kit expects. The kit says what it wants in each message's id.

a2a-grpc serve conformance:agent --no-legacy --push-allow 127.0.0.1
"""

from a2a_grpc import Agent, Artifact, Completed, Context, File, InputRequired, Request

agent = Agent(name="Conformance", description="Plays the scenarios of the A2A compatibility kit")

# By the start of the message's id. The first match wins.
RESULTS = {
    "tck-artifact-text": "Generated text content",
    "tck-artifact-file-url": File(url="https://example.com/output.txt", name="output.txt", media_type="text/plain"),
    "tck-artifact-file": File(b"tck", name="output.txt", media_type="text/plain"),
    "tck-artifact-data": {"key": "value", "count": 42},
    "tck-stream-001": "Stream hello from TCK",
    "tck-stream-003": "Stream task lifecycle",
    "tck-stream-ordering-001": "Ordered output",
}


@agent.extended_card
async def extended_card(call):
    return {"description": "Plays the scenarios of the A2A compatibility kit, and has an extended card"}


@agent.reply
async def reply(request: Request):
    if request.message.message_id.startswith("tck-message-response"):
        return "Direct message response"
    return None


@agent.handler
async def play(ctx: Context):
    scenario = ctx.message.message_id
    if scenario.startswith("tck-input-required"):
        raise InputRequired()
    for prefix, result in RESULTS.items():
        if scenario.startswith(prefix):
            return Artifact(result)
    raise Completed("Hello from TCK")
