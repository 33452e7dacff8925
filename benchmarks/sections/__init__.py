"""Every section, in the order of the results page."""

from benchmarks.sections.clients import CLIENTS
from benchmarks.sections.in_process import IN_PROCESS
from benchmarks.sections.jwt import JWT
from benchmarks.sections.large import LARGE
from benchmarks.sections.memory import GROWTH, IDLE
from benchmarks.sections.multiplex import MULTIPLEX
from benchmarks.sections.operations import BINDINGS, OPERATIONS
from benchmarks.sections.overload import OVERLOAD
from benchmarks.sections.postgres import POSTGRES, REPLICAS
from benchmarks.sections.profile import PROFILE
from benchmarks.sections.stored import EXPIRY, STORED
from benchmarks.sections.streams import CHUNKS, FAN_OUT, MERGING, PACED
from benchmarks.sections.versus import SINGLE, VERSUS

SECTIONS = {
    section.name: section
    for group in (
        (VERSUS, PROFILE, SINGLE, POSTGRES, REPLICAS, CLIENTS),
        (BINDINGS, JWT, OPERATIONS, IN_PROCESS),
        (CHUNKS, PACED, MERGING, MULTIPLEX, FAN_OUT),
        (OVERLOAD, LARGE, STORED, EXPIRY, IDLE, GROWTH),
    )
    for section in group
}
