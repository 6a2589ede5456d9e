"""Everything that other parties or later releases must be able to tell apart."""

RELEASE = "0.1.0"

# Raised only for a change that an older party could misread. New fields need no new number.
PROTOCOL = 1

# The layout of a party's folder.
HOME_FORMAT = 1
