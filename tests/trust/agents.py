"""For `a2a-grpc serve`."""

from a2a_grpc import MutualTls
from tests.trust.support import guarded

anonymous = guarded()
by_certificate = guarded(MutualTls())
