"""Reading a folder, and every check that needs no gateway."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, TypeAdapter, ValidationError, create_model, model_validator

from agent_reach.catalog.releases.comparing import report
from agent_reach.cli.apply.resources import sections
from agent_reach.cli.connectors import upload
from agent_reach.cli.files import filled_text, manifests_in, policy_in
from agent_reach.cli.output import CommandError
from agent_reach.connectors.kinds import load_manifest
from agent_reach.identity.tenants import TenantRules
from agent_reach.manifest.documents import Lines, read_document
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.loading import validated
from agent_reach.manifest.models import Manifest, Name, Part
from agent_reach.policy.document import PolicyDocument


class CanaryEntry(Part):
    file: str
    percent: float | None = Field(None, ge=0, le=100)
    apps: list[Name] = []
    tenants: list[Name] = []

    @model_validator(mode="after")
    def _for_someone(self) -> Self:
        if self.percent is None and not (self.apps or self.tenants):
            raise ValueError("say who gets the canary, with percent, apps or tenants")
        return self


class ConnectorEntry(Part):
    file: str | None = None
    canary: CanaryEntry | None = None
    shared_with: list[Name] = []

    @model_validator(mode="after")
    def _has_a_version(self) -> Self:
        if self.file is None and self.canary is None:
            raise ValueError("give file, canary or both")
        return self


if TYPE_CHECKING:
    _Sections = TenantRules
else:
    _Sections = create_model(
        "_Sections",
        __base__=TenantRules,
        **{key: (dict[Name, each.entry], {}) for key, each in sorted(sections().items())},
    )


class TenantFile(_Sections):
    connectors: list[ConnectorEntry] = []
    # Its file.
    policy: str | None = None

    @property
    def rules(self) -> TenantRules:
        return TenantRules(**self.model_dump(include=set(TenantRules.model_fields), exclude_unset=True))

    def section(self, key: str) -> dict[str, Any]:
        return dict(getattr(self, key))


@dataclass(frozen=True, eq=False)
class Source:
    """A connector's file. A Python file may hold several connectors."""

    path: Path
    upload: dict[str, str]
    manifests: list[Manifest]
    # None: for everyone.
    canary: CanaryEntry | None

    @property
    def actions(self) -> set[str]:
        return {action.name for each in self.manifests for action in (*each.actions, *each.feature_specs)}

    @property
    def references(self) -> set[str]:
        """The actions outside this file that it names."""
        return {name for each in self.manifests for name in each.references} - self.actions


@dataclass(frozen=True, eq=False)
class ListedConnector:
    """An entry of `connectors`, with its files read."""

    tenant: str
    # The stable version before the canary.
    sources: list[Source]
    shared_with: list[str]

    @property
    def names(self) -> list[str]:
        return sorted(manifest.name for manifest in self.sources[0].manifests)

    @property
    def tenants(self) -> list[str]:
        return [self.tenant, *self.shared_with]

    @property
    def actions(self) -> set[str]:
        return {name for source in self.sources for name in source.actions}

    @property
    def references(self) -> set[str]:
        return {name for source in self.sources for name in source.references}


@dataclass(frozen=True)
class PolicyFile:
    path: Path
    document: PolicyDocument
    text: str


@dataclass(frozen=True)
class Folder:
    tenants: dict[str, TenantFile]
    listings: list[ListedConnector]
    policies: dict[str, PolicyFile]


def read_folder(root: Path, problems: list[str]) -> Folder:
    folder = Folder({}, [], {})
    files = [file for file in sorted(root.glob("[!.]*/tenant.*")) if file.suffix in (".yaml", ".yml")]
    if not files:
        problems.append(f"{root} holds no TENANT/tenant.yaml. Name the folder above the tenants' folders.")
    for file in files:
        name = file.parent.name
        try:
            if name in folder.tenants:
                raise CommandError(f"{file}: there is a tenant.yaml too; keep one")
            wanted = folder.tenants[name] = _tenant_in(file)
            if wanted.policy is not None:
                path = file.parent / wanted.policy
                folder.policies[name] = PolicyFile(path, *policy_in(path))
            elif (file.parent / "policy.yaml").exists():
                raise CommandError(
                    f"{file}: the policy.yaml beside it is not used; add `policy: policy.yaml`"
                )
        except (CommandError, InvalidConnector) as error:
            problems.append(str(error))
            continue
        for entry in folder.tenants[name].connectors:
            try:
                folder.listings.append(_listing(file, entry))
            except (CommandError, InvalidConnector) as error:
                problems.append(str(error))
    problems += _clashes(folder.listings)
    return folder


def _tenant_in(file: Path) -> TenantFile:
    try:
        TypeAdapter(Name).validate_python(file.parent.name)
    except ValidationError:
        raise CommandError(
            f"{file.parent}: a tenant's name has only letters, digits, `_`, `.` and `-`; rename the folder"
        ) from None
    text = filled_text(file)
    if all(line.strip()[:1] in ("", "#") for line in text.splitlines()):
        return TenantFile()
    document = read_document(text, str(file))
    return validated(TenantFile, document, lambda path: f"{file}:{Lines(text, str(file)).of(path)}")


def _listing(file: Path, entry: ConnectorEntry) -> ListedConnector:
    tenant, canary = file.parent.name, entry.canary
    sources = [_source(file.parent / entry.file, tenant, None)] if entry.file is not None else []
    if canary:
        sources.append(_source(file.parent / canary.file, tenant, canary))
    listing = ListedConnector(tenant, sources, sorted(set(entry.shared_with)))
    if tenant in listing.shared_with:
        raise CommandError(f"{file}: {listing.names[0]} is {tenant}'s own; remove {tenant} from shared_with")
    if canary and (outside := set(canary.tenants).difference(listing.tenants)):
        raise CommandError(f"{file}: the canary goes to {min(outside)}; add that tenant to shared_with")
    if len(sources) == 2:
        _require_successor(*sources)
    return listing


def _source(path: Path, tenant: str, canary: CanaryEntry | None) -> Source:
    body = upload(path, tenant)
    is_python = path.suffix.lower() == ".py"
    manifests = manifests_in(path) if is_python else [load_manifest(body["text"], str(path))]
    return Source(path, body, manifests, canary)


def _require_successor(stable: Source, canary: Source) -> None:
    before = {manifest.name: manifest for manifest in stable.manifests}
    if before.keys() != {manifest.name for manifest in canary.manifests}:
        raise CommandError(f"{canary.path}: a canary must hold the same connectors as {stable.path.name}")
    for new in canary.manifests:
        old = before[new.name]
        if new.version == old.version:
            raise CommandError(f"{canary.path}: {stable.path.name} is {old.version} too; raise the version")
        if old.actions and new.actions and not report(old, new)["allowed"]:
            raise CommandError(
                f"{canary.path}: it would break callers of {old.version}. "
                "Undo that, or give it a new major version. See `connector diff`."
            )


def _clashes(listings: list[ListedConnector]) -> list[str]:
    holders: dict[tuple[str, str], ListedConnector] = {}
    return [
        f"{listing.sources[0].path}: {tenant} gets the {thing} from {holder.sources[0].path} too; keep one"
        for listing in listings
        for tenant in listing.tenants
        for thing in (
            *(f"connector {name}" for name in listing.names),
            *(f"action {name}" for name in sorted(listing.actions)),
        )
        if (holder := holders.setdefault((tenant, thing), listing)) is not listing
    ]
