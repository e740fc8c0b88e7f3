-- Under its new name, a worker of format 2 that is still connected can commit nothing more.
alter table tallyd_pipelines rename to tallyd_locks;

-- questions and answers are JSON. A null statistics_visibility follows the settings.
alter table tallyd_forms add column questions text;
alter table tallyd_forms add column statistics_visibility text;
alter table tallyd_applications add column answers text;

-- For the few applications in which the public figures differ from the exact ones.
create index tallyd_applications_in_order on tallyd_applications (form_id, submitted_at, id)
  where submitted_at is not null;
create index tallyd_applications_withdrawn on tallyd_applications (form_id, withdrawn_at)
  where withdrawn_at is not null;

-- How many of a form's applicants have each value. Every commit keeps it in step with the applications.
create table tallyd_counts (
  form_id text not null,
  field text not null,
  value text not null,
  people bigint not null,
  primary key (form_id, field, value)
) without rowid;
create index tallyd_counts_of_nobody on tallyd_counts (form_id) where people = 0;

with submitted as (select * from tallyd_applications where submitted_at is not null),
  live as (select * from submitted where withdrawn_at is null)
insert into tallyd_counts select form_id, field, value, count(*) from (
  select form_id, 'submissions' as field, '' as value from submitted
  union all select form_id, 'quarter', cast(submitted_at / 900000000 as text) from live
  union all select form_id, 'gender', coalesce(gender, '') from live
  union all select form_id, 'faculty', coalesce(faculty, '') from live
  union all select form_id, 'year', coalesce(cast(admission_year as text), '') ||
    case when admission_year > 1971 + (submitted_at - 432000000000) / 31556952000000
      then ' ' || cast(submitted_at / 900000000 as text) else '' end from live
) each_value group by form_id, field, value;

-- Who was erased: a SHA-256 of the salt, the form's id and theirs. No rebuild replaces these.
create table tallyd_erased (
  digest text primary key,
  form_id text not null,
  seq bigint not null
) without rowid;

-- erasures counts the commits that erased somebody, and scrubbed those after which SQLite's file was rewritten.
create table tallyd_erasure (
  id bigint primary key check (id = 1),
  salt text not null,
  erasures bigint not null default 0,
  scrubbed bigint not null default 0
);
insert into tallyd_erasure (id, salt) values (1, lower(hex(randomblob(16))));
