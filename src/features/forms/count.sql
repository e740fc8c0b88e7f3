-- Adds the applications that {rows} selects to the counts, {sign} times each.
--
-- Days depend on the time zone, so times are counted by the quarter of an hour, on which all zones agree.
--
-- An admission year is valid up to the year after the submission's. If a year may be later than that, its value also
-- holds the submission's quarter, so that the reader can decide in its own time zone.
--
-- Times are in microseconds: 900000000 is a quarter of an hour, 432000000000 is five days, and 31556952000000 is a
-- mean year.
with submitted as (select * from tallyd_applications where submitted_at is not null and {rows}),
  live as (select * from submitted where withdrawn_at is null)
insert into tallyd_counts as t select form_id, field, value, {sign} * count(*) from (
  select form_id, 'submissions' as field, '' as value from submitted
  union all select form_id, 'quarter', cast(submitted_at / 900000000 as text) from live
  union all select form_id, 'gender', coalesce(gender, '') from live
  union all select form_id, 'faculty', coalesce(faculty, '') from live
  union all select form_id, 'year', coalesce(cast(admission_year as text), '') ||
    case when admission_year > 1971 + (submitted_at - 432000000000) / 31556952000000
      then ' ' || cast(submitted_at / 900000000 as text) else '' end from live
  union all select form_id, 'answers.' || answer.key, {answer} from live, json_each({answers}) answer
) each_value group by form_id, field, value
on conflict (form_id, field, value) do update set people = t.people + excluded.people
