"""The scheduling rules: the initiator's in `advance`, and a member's in `member_rules`."""
