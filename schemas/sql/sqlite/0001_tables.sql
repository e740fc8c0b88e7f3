-- Times are microseconds since the Unix epoch. Ids compare bytewise.

-- A commit locks its projection's row first, so seq rises in commit order. A rebuild holds commits
-- back until held_until.
create table tallyd_projections (
  name text primary key,
  seq bigint not null default 0,
  held_by text,
  held_until bigint not null default 0
) without rowid;
insert into tallyd_projections (name) values ('accommodations'), ('applications');

create table tallyd_checkpoints (
  projection text not null,
  source text not null, -- <topic>:<partition>
  checkpoint text not null,
  primary key (projection, source)
) without rowid;

-- When each id last changed. Rows stay, so that a Redis which went back in time is evicted again.
create table tallyd_changes (
  projection text not null,
  id text not null,
  seq bigint not null,
  primary key (projection, id)
) without rowid;
create index tallyd_changes_in_order on tallyd_changes (projection, seq, id);

-- digest decides between two events of one time, whatever their order.
create table tallyd_accommodations (
  id text primary key,
  occurred_at bigint not null,
  digest bigint not null,
  name text not null,
  status text not null,
  image_url text,
  price text,
  address text,
  created_at bigint,
  first_seen bigint not null
) without rowid;
create index tallyd_accommodations_newest on tallyd_accommodations (coalesce(created_at, first_seen) desc, id desc);

-- occurred_at is null for a form known only by its submissions.
create table tallyd_forms (
  id text primary key,
  occurred_at bigint,
  digest bigint,
  title text,
  opens_at bigint,
  closes_at bigint
) without rowid;

-- submitted_at is null for a withdrawal that came first.
create table tallyd_applications (
  form_id text not null,
  id text not null,
  submitted_at bigint,
  gender text,
  faculty text,
  admission_year bigint,
  withdrawn_at bigint,
  primary key (form_id, id)
) without rowid;
