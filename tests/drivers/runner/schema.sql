-- What every scenario starts from.
drop schema public cascade;
create schema public authorization app;
set role app;

create table items (id int primary key, name text);

create function settings() returns text language sql as $$
    select concat_ws(' ', current_setting('application_name'), current_setting('work_mem'))
$$;

create function sleep_until_cancelled() returns void language sql as 'select pg_sleep(600)';

create function wait_for_sleeper() returns void language plpgsql as $$
begin
    while not exists (
        select from pg_stat_activity where wait_event = 'PgSleep' and query like '%sleep_until_cancelled%'
    ) loop
        perform pg_sleep(0.01), pg_stat_clear_snapshot();
    end loop;
end
$$;

-- Changes the result of `select * from items`.
create procedure migrate() language sql as 'alter table items add column added int default 7';

reset role;
