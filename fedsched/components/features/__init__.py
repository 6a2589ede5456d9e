"""Components that bin and select features."""
