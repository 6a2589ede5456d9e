"""Point-to-point and collective messages among a step's guest and hosts. Hosts talk only through the guest."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedsched import Context, StepError

# Seats are addressed by rank and not by party id, since one party may be both the guest and a host.
GUEST = 0


class Communicator:
    """Sends and receives among a step's seats, addressed by rank as in MPI: the guest is 0, and the hosts follow."""

    def __init__(self, ctx: Context, seats: Sequence[tuple[str, str]] = ()) -> None:
        """A step of other roles gives its `seats`, the first of which acts as the guest."""
        guests = ctx.parties.get("guest", ())
        if not seats and len(guests) != 1:
            raise StepError(f"This step needs exactly one guest, not {len(guests)}. Make the others hosts.")
        self._ctx = ctx
        self.seats = list(seats) or [
            *(("guest", guest) for guest in guests),
            *(("host", host) for host in ctx.parties.get("host", ())),
        ]
        self.rank = self.seats.index((ctx.role, ctx.party_id))
        self.is_guest = self.rank == GUEST
        self.hosts = list(range(1, len(self.seats)))
        self.others = [rank for rank in range(len(self.seats)) if rank != self.rank]
        self.terms = ctx.terms.toward("guest", "host")  # An arbiter gets nothing that is about the data.
        self.neighbours = self.hosts if self.is_guest else [GUEST]

    def send(self, name: str, value: Any, to: int) -> None:
        self._ctx.send(name, value, to=self.seats[to])

    def recv(self, name: str, source: int) -> Any:
        return self._ctx.recv(name, source=self.seats[source])[self.seats[source][1]]

    def broadcast(self, name: str, value: Any = None) -> Any:
        """Returns the guest's value at every seat."""
        if not self.is_guest:
            return self.recv(name, GUEST)
        for host in self.hosts:
            self.send(name, value, host)
        return value

    def gather(self, name: str, value: Any) -> list[Any]:
        """Returns every seat's value at the guest, and nothing at a host."""
        if not self.is_guest:
            self.send(name, value, GUEST)
            return []
        return [value, *(self.recv(name, host) for host in self.hosts)]

    def all_gather(self, name: str, value: Any) -> dict[int, Any]:
        """Gives one value to all the others, and returns each one's. The guest sees them all."""
        for neighbour in self.neighbours:
            self.send(name, value, neighbour)
        received = {neighbour: self.recv(name, neighbour) for neighbour in self.neighbours}
        if self.is_guest:
            self._relay(name, {source: dict.fromkeys(self.hosts, received[source]) for source in self.hosts})
        return received | self._relayed(name)

    def all_to_all(self, name: str, values: Mapping[int, Any]) -> dict[int, Any]:
        """Gives each of the others a value of its own, and returns each one's. The guest sees them all."""
        if not self.is_guest:
            self.send(name, [values.get(rank) for rank in range(len(self.seats))], GUEST)
            return {GUEST: self.recv(name, GUEST)} | self._relayed(name)
        for host in self.hosts:
            self.send(name, values[host], host)
        received = {host: self.recv(name, host) for host in self.hosts}
        self._relay(name, received)
        return {host: received[host][GUEST] for host in self.hosts}

    def _relay(self, name: str, by_source_and_host: Mapping[int, Any]) -> None:
        for source, by_host in by_source_and_host.items():
            for host in self.hosts:
                if host != source:
                    self.send(f"relayed_{name}", by_host[host], host)

    def _relayed(self, name: str) -> dict[int, Any]:
        distant = [rank for rank in self.others if rank not in self.neighbours]
        return {source: self.recv(f"relayed_{name}", GUEST) for source in distant}
