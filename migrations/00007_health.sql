-- How pages stand, owned by package jobs, and what each process was started
-- with, owned by package doctor.

-- +goose Up

-- A row for each page that is in trouble, or whose recovery is yet to be told.
-- A page that goes on succeeding, or goes on failing, writes nothing here.
-- There is no foreign key: a deletion left open in psql would hold up results.
CREATE TABLE soloist.troubles (
    page         text COLLATE "C" PRIMARY KEY,
    -- The first failure. NULL for a page that only had a tick missed or canceled.
    failed_at    timestamptz,
    run          bigint,
    reason       text NOT NULL DEFAULT '',
    recovered_at timestamptz,
    told         boolean NOT NULL DEFAULT false -- of the failure
);
CREATE INDEX troubles_open ON soloist.troubles (failed_at, page) WHERE recovered_at IS NULL;
CREATE INDEX troubles_untold ON soloist.troubles (page) WHERE recovered_at IS NOT NULL OR failed_at IS NOT NULL AND NOT told;

-- The latest run of a page that ended in one of the given states. It goes by
-- ticks, so that a result which arrives late overrules no newer one.
CREATE FUNCTION soloist.last_run(page_id text, VARIADIC states soloist.run_state[]) RETURNS SETOF soloist.runs LANGUAGE sql STABLE AS $$
    SELECT r.* FROM unnest(states) wanted,
         LATERAL (SELECT * FROM soloist.runs WHERE page = page_id COLLATE "C" AND state = wanted AND finished_at IS NOT NULL
                  ORDER BY scheduled_at DESC LIMIT 1) r
    ORDER BY r.scheduled_at DESC, r.id DESC LIMIT 1
$$;

-- Holds no secret.
CREATE TABLE soloist.member_settings (
    incarnation integer PRIMARY KEY REFERENCES soloist.members ON DELETE CASCADE,
    settings    jsonb NOT NULL
);

-- +goose Down
DROP FUNCTION soloist.last_run;
DROP TABLE soloist.member_settings, soloist.troubles;
