-- Under its new name, a worker of format 3 that is still connected can commit nothing more.
alter table tallyd_locks rename to tallyd_writers;

-- What the newest event that named a form's visibility has said. A form without a row follows the settings.
create table tallyd_visibility (
  id text primary key,
  occurred_at bigint not null,
  is_private bigint not null
) without rowid;
insert into tallyd_visibility
  select id, occurred_at, case statistics_visibility when 'public' then 0 else 1 end
  from tallyd_forms where statistics_visibility is not null;
alter table tallyd_forms drop column statistics_visibility;

-- The breakdown that a form's public route shows, as JSON. An erasure deletes one that is not rounded.
create table tallyd_releases (
  form_id text primary key,
  is_exact bigint not null,
  breakdown text not null
) without rowid;
create index tallyd_erased_by_form on tallyd_erased (form_id);

-- What a projection remembers of repeated requests, mended dead letters and replayed files.
create table tallyd_shelves (
  projection text not null,
  shelf text not null,
  name text not null,
  value text not null,
  primary key (projection, shelf, name)
) without rowid;

-- The entries of all catalogs. version and place are texts that sort as the records do. removed_at is the place of the
-- latest removal that had no version. definition is a digest of the settings under which the entry was read, and is
-- null in a removal.
create table tallyd_catalog_entries (
  projection text not null,
  id text not null,
  version text not null,
  place text not null,
  definition bigint,
  is_listed bigint not null,
  label text,
  details text,
  removed_at text,
  primary key (projection, id)
) without rowid;
create index tallyd_catalog_entries_by_def on tallyd_catalog_entries (projection, definition);

-- The digests of the items that a projection keeps out. is_purged is 1 once their rows are deleted.
create table tallyd_erased_items (
  projection text not null,
  digest text not null,
  is_purged bigint not null,
  primary key (projection, digest)
) without rowid;
