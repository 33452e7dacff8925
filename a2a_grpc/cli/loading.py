"""Finds the agents that the command line names."""

import importlib
import os
import sys
from typing import TYPE_CHECKING

from a2a_grpc.errors import ConfigurationError

if TYPE_CHECKING:
    from a2a_grpc.agent.agent import Agent


def load_agent(target: str) -> "Agent":
    """`target` is MODULE:NAME, looked up from the working folder. NAME defaults to `agent`."""
    from a2a_grpc.agent.agent import Agent

    module_name, _, name = target.partition(":")
    module_name, name = module_name.removeprefix("./").removesuffix(".py").replace("/", "."), name or "agent"
    if not module_name or module_name.startswith("."):
        raise ConfigurationError(
            f"{target!r} is not like poet:agent, a module below the working folder and a name in it"
        )
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # the module's own import failed, and its author needs the traceback
        raise ConfigurationError(f"there is no module {module_name!r} in {os.getcwd()}") from None
    agent = getattr(module, name, None)
    if not isinstance(agent, Agent):
        found = [f"{module_name}:{key}" for key, value in vars(module).items() if isinstance(value, Agent)]
        raise ConfigurationError(
            f"{module_name}:{name} is not an Agent" + (f"; try {' or '.join(found)}" if found else "")
        )
    return agent
