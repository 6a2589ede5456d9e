"""Components that read and reshape a party's tables."""
