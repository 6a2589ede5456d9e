"""Describes one piece of a message that is too large for one request."""

from pydantic import BaseModel, Field

PIECE_BYTES_MAX = 8 * 2**20


class Piece(BaseModel):
    """Where a request's body belongs in a file of `size` bytes. Its fields travel in the query."""

    transfer: str = Field(pattern=r"^[0-9a-f]{16}$")  # Keeps the pieces of different files apart.
    offset: int = Field(ge=0)
    size: int = Field(gt=0, lt=2**62)
