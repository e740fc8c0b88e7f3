-- Under its new name, a worker of format 3 that is still connected can commit nothing more.
alter table tallyd_locks rename to tallyd_writers;

-- What the newest event that named a form's visibility has said. A form without a row follows the settings.
create table tallyd_visibility (
  id text collate "C" primary key,
  occurred_at bigint not null,
  is_private bigint not null
);
insert into tallyd_visibility
  select id, occurred_at, case statistics_visibility when 'public' then 0 else 1 end
  from tallyd_forms where statistics_visibility is not null;
alter table tallyd_forms drop column statistics_visibility;

-- The breakdown that a form's public route shows, as JSON. An erasure deletes one that is not rounded.
create table tallyd_releases (
  form_id text collate "C" primary key,
  is_exact bigint not null,
  breakdown text not null
);
create index tallyd_erased_by_form on tallyd_erased (form_id);

-- What a projection remembers of repeated requests, mended dead letters and replayed files.
create table tallyd_shelves (
  projection text not null,
  shelf text not null,
  name text collate "C" not null,
  value text not null,
  primary key (projection, shelf, name)
);

alter table tallyd_releases alter breakdown set statistics 0;

-- The entries of all catalogs. version and place are texts that sort as the records do. removed_at is the place of the
-- latest removal that had no version. definition is a digest of the settings under which the entry was read, and is
-- null in a removal.
create table tallyd_catalog_entries (
  projection text collate "C" not null,
  id text collate "C" not null,
  version text collate "C" not null,
  place text collate "C" not null,
  definition bigint,
  is_listed bigint not null,
  label text,
  details text,
  removed_at text collate "C",
  primary key (projection, id)
);
create index tallyd_catalog_entries_by_def on tallyd_catalog_entries (projection, definition);

-- The digests of the items that a projection keeps out. is_purged is 1 once their rows are deleted.
create table tallyd_erased_items (
  projection text not null,
  digest text collate "C" not null,
  is_purged bigint not null,
  primary key (projection, digest)
);

-- The planner's statistics would keep samples of erased items.
alter table tallyd_catalog_entries alter id set statistics 0, alter label set statistics 0, alter details set statistics 0;
alter table tallyd_accommodations alter id set statistics 0, alter name set statistics 0, alter address set statistics 0,
  alter image_url set statistics 0;
alter table tallyd_changes alter id set statistics 0;
