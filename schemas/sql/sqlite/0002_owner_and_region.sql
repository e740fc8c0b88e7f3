-- Every commit locks a row of this table first. Under its new name, a worker of format 1 that is
-- still connected can commit nothing more.
alter table tallyd_projections rename to tallyd_pipelines;

-- The one namespace that may use these tables.
create table tallyd_owner (
  id bigint primary key check (id = 1),
  namespace text not null
);

alter table tallyd_accommodations add column region text;
