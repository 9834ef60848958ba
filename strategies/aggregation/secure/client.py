"""A region's half of secure aggregation. Each step is on disk before its answer leaves.

The state lies in the region's folder: Flower's own is lost on a restart, rolled back on an
exception, and belongs to a node, which in a simulation serves several regions.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from flwr.app import RecordDict

from fedpriv.core import files, fixed_point
from fedpriv.core.arrays import Floats
from fedpriv.core.files import digest
from fedpriv.core.view import Words
from fedpriv.strategies.aggregation.secure import primitives
from fedpriv.strategies.aggregation.secure.primitives import SECRET_BYTES
from fedpriv.strategies.aggregation.secure.steps import (
    Answers,
    MaskStep,
    PublicKeys,
    Revealed,
    Session,
    ShareStep,
    Step,
    Steps,
    UnmaskStep,
)
from fedpriv.strategies.messages import (
    BadMessage,
    Refusal,
    Request,
    Wire,
    read_vector,
    require_summable,
    vector_record,
)
from fedpriv.strategies.region import Region, release_and_keep, require_enough, require_fair_weight

Stage = Literal["advertised", "shared", "masked"]
_CONTRIBUTION_FORMAT = 2


class Secrets(Wire):
    """A session's. They are deleted once the region has helped to unmask it."""

    format: Literal[2] = 2
    session: Session
    stage: Stage
    encryption_key: bytes
    mask_key: bytes
    seed: bytes
    public: dict[str, PublicKeys]  # of all that advertised
    held: dict[str, bytes]  # by owner: a share of its seed, then one of its mask key


class Unmasked(Wire):
    """The one sum of a round that the region has helped to unmask. It stays."""

    format: Literal[1] = 1
    session: str
    revealed: Revealed


Kept = TypeVar("Kept", Secrets, Unmasked)


@dataclass(frozen=True)
class SecureState:
    folder: Path

    def secrets(self, step: Step, stage: Stage) -> Secrets:
        """Each step is answered once, and in order."""
        found = self._read(Secrets, "secrets", step.round)
        if found is None or found.session.id != step.session:
            raise Refusal("it holds no secrets for this attempt at the round")
        if found.stage != stage:
            raise Refusal("it answers each step of secure aggregation once, and in order")
        return found

    def save_secrets(self, secrets: Secrets) -> None:
        self._write("secrets", secrets.session.round, secrets)

    def forget_secrets(self, last_round: int) -> None:
        for path in self.folder.glob("secrets-*.json"):
            if int(path.stem.removeprefix("secrets-")) <= last_round:
                path.unlink()

    def unmasked(self, round_number: int) -> Unmasked | None:
        return self._read(Unmasked, "unmasked", round_number)

    def save_unmasked(self, round_number: int, unmasked: Unmasked) -> None:
        self._write("unmasked", round_number, unmasked)

    def contribution(self, round_number: int, terms: str) -> Words | None:
        """Return what the region has masked for this round before, if anything."""
        path = self._path("contribution", round_number, "safetensors")
        if not path.exists():
            return None
        tensors, notes = files.read_tensors(path)
        files.require_format(path, notes, _CONTRIBUTION_FORMAT)
        if notes["format"] == 1:  # its terms cannot be checked, so every region answers anew
            return None
        if notes.get("terms") != terms:
            raise Refusal(
                "it has answered this round on other terms (model, plan or weights), "
                "and the difference of two sums would expose an update"
            )
        return tensors["words"]

    def save_contribution(self, round_number: int, terms: str, words: Words) -> None:
        path = self._path("contribution", round_number, "safetensors")
        notes = {"format": _CONTRIBUTION_FORMAT, "terms": terms}
        files.write_tensors(path, {"words": words}, notes, private=True)

    def _path(self, name: str, round_number: int, suffix: str = "json") -> Path:
        return self.folder / f"{name}-{round_number:04d}.{suffix}"

    def _read(self, kind: type[Kept], name: str, round_number: int) -> Kept | None:
        path = self._path(name, round_number)
        try:
            return kind.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            raise files.damaged(path) from None  # the cause would quote secrets

    def _write(self, name: str, round_number: int, kept: Wire) -> None:
        path = self._path(name, round_number)
        files.write_atomically(path, kept.model_dump_json().encode(), private=True)


def answer(region: Region, request: Request, content: RecordDict) -> RecordDict:
    steps, reply = Steps.read(content, "steps"), RecordDict()
    party = _Party(region, request, SecureState(region.folder))
    # Two requests at once must not both find a step unanswered.
    with files.locked(region.folder / "secure.lock", wait=True):
        if steps.mask:
            model = read_vector(content, "model", request.query.model_size)
            reply["update"] = vector_record(party.mask(steps.mask, model))
        reply["answers"] = Answers(
            revealed=party.unmask(steps.unmask) if steps.unmask else None,
            encrypted_shares=party.share(steps.share) if steps.share else None,
            public=party.advertise(steps.advertise) if steps.advertise else None,
        ).record()
    return reply


@dataclass(frozen=True)
class _Party:
    region: Region
    request: Request
    state: SecureState

    @property
    def name(self) -> str:
        return self.request.region

    def advertise(self, session: Session) -> PublicKeys:
        if (
            session.run_id != self.request.run_id
            or session.round - self.request.round not in (0, 1)
            or self.name not in session.weights
        ):
            raise BadMessage("a session of another run, round or region")
        require_fair_weight(self.request, session.weights)
        require_enough(self.region, session.threshold)
        # Any two groups that can unmask then have a region in common, which answers only one.
        if 2 * session.threshold <= len(session.weights):
            raise Refusal("the threshold must be more than half of the round's regions")
        secrets = Secrets(
            session=session,
            stage="advertised",
            encryption_key=primitives.new_secret(),
            mask_key=primitives.new_secret(),
            seed=primitives.new_secret(),
            public={},
            held={},
        )
        self.state.save_secrets(secrets)
        return _public(secrets)

    def share(self, step: ShareStep) -> dict[str, bytes]:
        """Return encrypted shares for every region, this one too, so all replies look alike."""
        secrets = self.state.secrets(step, "advertised")
        session, positions = secrets.session, secrets.session.positions
        distinct = {key for keys in step.public.values() for key in (keys.encryption, keys.mask)}
        if step.public.get(self.name) != _public(secrets) or len(distinct) < 2 * len(step.public):
            raise BadMessage("keys that repeat, or that lack this region's own")
        _require_group(session, set(step.public), set(positions))
        seeds, mask_keys = (
            primitives.split(secret, session.threshold, len(positions))
            for secret in (secrets.seed, secrets.mask_key)
        )
        shares = {name: seeds[positions[name]] + mask_keys[positions[name]] for name in step.public}
        peers = {name: keys.encryption for name, keys in step.public.items()}
        encrypted_shares = {
            name: primitives.seal(common, [step.session, self.name, name], shares[name])
            for name, common in primitives.agree(secrets.encryption_key, peers).items()
        }
        held = {self.name: shares[self.name]}
        self.state.save_secrets(secrets.replace(stage="shared", public=step.public, held=held))
        return encrypted_shares

    def mask(self, step: MaskStep, model: Floats) -> Words:
        secrets = self.state.secrets(step, "shared")
        session = secrets.session
        if step.round != self.request.round or self.name in step.encrypted_shares:
            raise BadMessage("shares of another round, or the region's own")
        _require_group(session, {self.name, *step.encrypted_shares}, set(secrets.public))
        peers = {name: secrets.public[name] for name in step.encrypted_shares}
        common = primitives.agree(
            secrets.encryption_key, {name: keys.encryption for name, keys in peers.items()}
        )
        held = secrets.held | {
            name: primitives.unseal(common[name], [step.session, name, self.name], sealed)
            for name, sealed in step.encrypted_shares.items()
        }
        context, size = session.mask_context(model, self.request), self.request.query.size
        masks = primitives.mask(secrets.seed, context, size) + primitives.pair_masks(
            self.name,
            secrets.mask_key,
            {name: keys.mask for name, keys in peers.items()},
            context,
            size,
        )
        # Only now, so that a faulty request spends no privacy budget.
        words = self._contribution(session, model)
        self.state.save_secrets(secrets.replace(stage="masked", held=held))
        self.state.forget_secrets(step.round - 1)
        return words + masks

    def _contribution(self, session: Session, model: Floats) -> Words:
        """Return the weighted update, which is the same in every attempt at a round.

        If one region's changed while its peers repeated theirs, the difference of the two sums
        would be that region's alone. And many sums with fresh dither would average it away.
        """
        query = self.request.query
        terms = digest(
            [query.to_dict(), session.weights, hashlib.sha256(model.tobytes()).hexdigest()]
        )
        if (words := self.state.contribution(session.round, terms)) is None:
            update = release_and_keep(self.region, self.request, model) / query.masked_unit
            require_summable(update, fixed_point.LIMIT)
            weight = session.weights[self.name] / sum(session.weights.values())
            words = fixed_point.encode(weight * update)
            self.state.save_contribution(session.round, terms, words)
        return words

    def unmask(self, step: UnmaskStep) -> Revealed:
        """One share for each peer, and one set of survivors for each round."""
        survivors = set(step.survivors)
        if earlier := self.state.unmasked(step.round):
            if earlier.revealed.seeds.keys() != survivors:
                raise Refusal(
                    "it has helped to unmask this round for other regions, "
                    "and the difference of two sums would expose an update"
                )
            if earlier.session == step.session:
                return earlier.revealed
        secrets = self.state.secrets(step, "masked")
        if self.name not in survivors:
            raise BadMessage("a list of survivors without this region")
        _require_group(secrets.session, survivors, set(secrets.held))
        held = secrets.held.items()
        revealed = Revealed(
            seeds={name: both[:SECRET_BYTES] for name, both in held if name in survivors},
            mask_keys={name: both[SECRET_BYTES:] for name, both in held if name not in survivors},
        )
        self.state.save_unmasked(step.round, Unmasked(session=step.session, revealed=revealed))
        self.state.forget_secrets(step.round)
        return revealed


def _public(secrets: Secrets) -> PublicKeys:
    encryption, mask = map(primitives.public_key, (secrets.encryption_key, secrets.mask_key))
    return PublicKeys(encryption=encryption, mask=mask)


def _require_group(session: Session, group: set[str], earlier: set[str]) -> None:
    """Regions only ever leave a session, and enough must stay."""
    if not group <= earlier:
        raise BadMessage("a region that was not in the step before")
    if len(group) < session.threshold:
        raise Refusal(f"{len(group)} regions are left, and the threshold is {session.threshold}")
