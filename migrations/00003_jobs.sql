-- Schedules, runs and how pages stand. Owned by package jobs.

-- +goose Up

-- One narrow row per page, rewritten at each tick. next_at has no index, and
-- the pages are left half empty, so that those writes touch no index.
CREATE TABLE soloist.schedules (
    page     text COLLATE "C" PRIMARY KEY,
    revision bigint NOT NULL,
    -- The watermark: every tick before it is accounted for. NULL while the page
    -- is not scheduled, or has no tick left.
    next_at  timestamptz,
    -- Never later than next_at, and indexed in its place. The sweep moves it up
    -- once a page is far from due, so ticks leave it alone.
    not_before timestamptz DEFAULT '-infinity',
    invalid  boolean NOT NULL DEFAULT false -- as the scheduler found this revision
) WITH (fillfactor = 45);
CREATE INDEX schedules_soon ON soloist.schedules (not_before) WHERE not_before IS NOT NULL;
CREATE INDEX schedules_invalid ON soloist.schedules (page) WHERE invalid;

-- What was left of a schedule when its page changed. SQL cannot read cron, so
-- the scheduler turns each into a missed range, if a tick lies in it.
CREATE TABLE soloist.lapses (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    page      text NOT NULL,
    cron      text NOT NULL,
    time_zone text NOT NULL,
    since     timestamptz NOT NULL,
    until     timestamptz NOT NULL
);

CREATE TYPE soloist.run_state AS ENUM ('queued', 'running', 'succeeded', 'failed', 'canceled', 'lost', 'skipped', 'missed');
CREATE TYPE soloist.run_cause AS ENUM ('tick', 'catch-up', 'trigger');

-- Runs outlive their page, so there is no foreign key.
CREATE TABLE soloist.runs (
    id           bigserial PRIMARY KEY,
    scheduled_at timestamptz NOT NULL,
    missed_until timestamptz, -- the last tick of a missed range
    retry_at     timestamptz, -- a queued run does not start before this
    started_at   timestamptz, -- of the first attempt
    finished_at  timestamptz,
    behind       bigint,      -- the run that a skipped tick was behind
    revision     bigint,      -- of the page, at the last start
    term         bigint,
    incarnation  integer,
    attempt      integer NOT NULL DEFAULT 0,
    -- How often it was marked running. Unlike attempt it never goes back, so it
    -- tells which start a result belongs to.
    claim        integer NOT NULL DEFAULT 0,
    state        soloist.run_state NOT NULL,
    cause        soloist.run_cause NOT NULL,
    page         text COLLATE "C" NOT NULL,
    trigger_key  text COLLATE "C" NOT NULL DEFAULT '', -- empty for a tick
    triggered_by text,
    canceled_by  text,
    member       text,
    reason       text NOT NULL DEFAULT '',
    output       text NOT NULL DEFAULT '',
    CHECK ((finished_at IS NULL) = (state IN ('queued', 'running')))
);
-- A tick makes at most one run. Also the history of one page.
CREATE UNIQUE INDEX runs_one_per_tick ON soloist.runs (page, scheduled_at, trigger_key);
CREATE UNIQUE INDEX runs_one_per_key ON soloist.runs (page, trigger_key) WHERE trigger_key <> '';
CREATE INDEX runs_by_state ON soloist.runs (state, id);
-- These two cost nothing when a run starts.
CREATE INDEX runs_by_outcome ON soloist.runs (page, state, scheduled_at) WHERE finished_at IS NOT NULL;
CREATE INDEX runs_by_end ON soloist.runs (finished_at) WHERE finished_at IS NOT NULL;

-- About the first n characters. In a SQL_ASCII database substr counts bytes,
-- and could leave half a character.
CREATE FUNCTION soloist.clip(whole text, n integer) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN octet_length(whole) <= n THEN whole
            WHEN getdatabaseencoding() = 'UTF8' THEN substr(whole, 1, n)
            ELSE regexp_replace(substr(whole, 1, n), '[\xC0-\xF7][\x80-\xBF]*$', '') END;

CREATE TABLE soloist.maintenance (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    paused     boolean NOT NULL DEFAULT false,
    changed_at timestamptz NOT NULL DEFAULT 'epoch',
    changed_by text NOT NULL DEFAULT ''
);
INSERT INTO soloist.maintenance DEFAULT VALUES;

-- Each pause that has ended, so that a missed tick can be explained later.
CREATE TABLE soloist.pauses (
    began_at timestamptz PRIMARY KEY,
    began_by text NOT NULL,
    ended_at timestamptz NOT NULL,
    ended_by text NOT NULL
);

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

-- Keeps schedules and queued runs in step with pages. It locks a page's
-- schedule before its runs, as the scheduler does.
-- +goose StatementBegin
CREATE FUNCTION soloist.follow_page() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    watermark timestamptz;
    moment    timestamptz;
BEGIN
    IF TG_OP = 'INSERT' THEN
        INSERT INTO soloist.schedules (page, revision, next_at)
        VALUES (NEW.id, NEW.revision, CASE WHEN NEW.status = 'normal' AND NEW.hold = '' THEN clock_timestamp() END);
        RETURN NULL;
    ELSIF TG_OP = 'DELETE' THEN
        DELETE FROM soloist.schedules WHERE page = OLD.id RETURNING next_at INTO watermark;
    ELSIF NEW.revision = OLD.revision THEN
        RETURN NULL;
    ELSE
        UPDATE soloist.schedules SET revision = NEW.revision, invalid = false WHERE page = OLD.id RETURNING next_at INTO watermark;
        IF (NEW.status, NEW.cron, NEW.time_zone, NEW.hold = '') = (OLD.status, OLD.cron, OLD.time_zone, OLD.hold = '') THEN
            RETURN NULL;
        END IF;
    END IF;

    -- The schedule starts afresh, so nothing is replayed.
    moment := clock_timestamp();
    UPDATE soloist.schedules SET not_before = DEFAULT, next_at = CASE WHEN NEW.status = 'normal' AND NEW.hold = '' THEN moment END
    WHERE page = OLD.id;
    IF watermark < moment THEN
        INSERT INTO soloist.lapses (page, cron, time_zone, since, until) VALUES (OLD.id, OLD.cron, OLD.time_zone, watermark, moment);
    END IF;

    IF TG_OP = 'DELETE' OR NEW.status NOT IN ('normal', OLD.status) OR NEW.hold <> '' THEN
        UPDATE soloist.runs
        SET state = 'canceled', finished_at = moment, canceled_by = soloist.actor(),
            reason = 'the page was ' || CASE WHEN NEW.hold <> '' THEN 'held' WHEN NEW.status = 'paused' THEN 'paused'
                                             WHEN NEW.status = 'none' THEN 'unscheduled' ELSE 'deleted' END
                     || ' by ' || soloist.actor()
        WHERE page = OLD.id AND state = 'queued' AND (TG_OP = 'DELETE' OR NEW.hold <> '' OR cause <> 'trigger' OR attempt > 0);
        IF FOUND THEN
            PERFORM pg_notify('soloist_runs', '');
        END IF;
    END IF;
    RETURN NULL;
END $$;
-- +goose StatementEnd

CREATE TRIGGER follow AFTER INSERT OR UPDATE OR DELETE ON soloist.pages FOR EACH ROW EXECUTE FUNCTION soloist.follow_page();

-- +goose Down
DROP FUNCTION soloist.follow_page, soloist.last_run, soloist.clip CASCADE;
DROP TABLE soloist.troubles, soloist.pauses, soloist.maintenance, soloist.runs, soloist.lapses, soloist.schedules;
DROP TYPE soloist.run_cause, soloist.run_state;
