"""The client's bounds."""

from a2a_grpc.limits import MAX_CARD_BYTES as MAX_CARD_BYTES
from a2a_grpc.limits import MIB

# A client's largest reply or event, unless it is told otherwise.
MAX_REPLY_BYTES = 1024 * MIB
MAX_REDIRECTS = 5
REMEMBERED_CARDS = 256
# Seconds to make a connection, to fetch a card or a token, and for a stream to close after its last event.
CONNECT_SECONDS = 10.0
FETCH_SECONDS = 30.0
STREAM_END_SECONDS = 1.0
# Retries in a row, and fewer while an agent has never answered. The wait doubles from the first to the longest.
CLIENT_RETRIES = 8
FIRST_CONTACT_RETRIES = 2
FIRST_RETRY_SECONDS = 0.1
LONGEST_RETRY_SECONDS = 5.0
# An agent that asks for a longer wait than this is not retried.
LONGEST_RETRY_AFTER = 60.0
# Seconds for a cancel to reach a delegate.
DELEGATE_CANCEL_SECONDS = 10.0
