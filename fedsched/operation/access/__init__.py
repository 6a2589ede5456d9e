"""Access control: peers, grants, quotas, tokens, sign-ins, the party's key, and the audit record."""
