"""The parts that learners are built from."""
