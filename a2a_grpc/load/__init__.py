"""The load generator behind `a2a-grpc bench`."""
