-- Pages and their revisions. Owned by package pages. Triggers do the
-- bookkeeping, so an edit by plain SQL is as good as one through the API.

-- +goose Up

CREATE TABLE soloist.pages (
    id         text COLLATE "C" PRIMARY KEY CHECK (octet_length(id) BETWEEN 1 AND 1024),
    name       text NOT NULL DEFAULT '',
    cron       text NOT NULL,
    time_zone  text NOT NULL DEFAULT 'UTC',
    status     text NOT NULL DEFAULT 'normal' CHECK (status IN ('normal', 'paused', 'none')),
    action     jsonb NOT NULL,
    overlap    text NOT NULL DEFAULT 'skip' CHECK (overlap IN ('skip', 'wait', 'allow')),
    missed     text NOT NULL DEFAULT 'once' CHECK (missed IN ('once', 'skip', 'all')),
    timeout    interval NOT NULL DEFAULT '1h' CHECK (timeout BETWEEN '0' AND '366 days'), -- 0 is none
    retries    integer NOT NULL DEFAULT 0 CHECK (retries BETWEEN 0 AND 100),
    set_name   text NOT NULL DEFAULT '', -- the named set that applied it last
    owner      text NOT NULL DEFAULT '', -- who mirrors it here, if anyone
    hold       text NOT NULL DEFAULT '', -- why it does not run, whatever its status
    -- Set by the trigger, whatever a statement says.
    search     text NOT NULL DEFAULT '',
    revision   bigint NOT NULL DEFAULT 0,
    updated_at timestamptz NOT NULL DEFAULT now(),
    updated_by text NOT NULL DEFAULT ''
);
CREATE INDEX pages_by_set ON soloist.pages (set_name) WHERE set_name <> '';
CREATE INDEX pages_by_status ON soloist.pages (status, id) WHERE status <> 'normal';

-- Every three characters in a row, so that a search for any part of an id or a
-- name has an index with no extension installed.
-- +goose StatementBegin
CREATE FUNCTION soloist.trigrams(haystack text) RETURNS text[] LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    found text[] := '{}';
BEGIN
    FOR i IN 1 .. length(haystack) - 2 LOOP
        found[i] := substr(haystack, i, 3);
    END LOOP;
    RETURN found;
END $$;
-- +goose StatementEnd
CREATE INDEX pages_by_text ON soloist.pages USING gin ((soloist.trigrams(search) COLLATE "C")) WITH (gin_pending_list_limit = 256);

-- Each state that a page has had. They outlive the page.
CREATE TABLE soloist.revisions (
    page       text COLLATE "C" NOT NULL,
    revision   bigint NOT NULL,
    changed_at timestamptz NOT NULL,
    changed_by text NOT NULL,
    content    jsonb, -- the row; NULL for a deletion
    PRIMARY KEY (page, revision)
);
CREATE INDEX revisions_by_age ON soloist.revisions (changed_at);

-- Who is editing: what the transaction set as soloist.actor, or its role.
CREATE FUNCTION soloist.actor() RETURNS text LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('soloist.actor', true), ''), 'SQL as ' || session_user);

-- The triggers run with their owner's rights, so that a role which may edit
-- pages needs no right on any other table.

-- +goose StatementBegin
CREATE FUNCTION soloist.stamp_page() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    NEW.search := lower((NEW.id COLLATE "default") || ' ' || NEW.name);
    IF TG_OP = 'INSERT' THEN
        -- A page that is created again goes on counting, so an old ETag never matches it.
        NEW.revision := 1 + coalesce((SELECT max(revision) FROM soloist.revisions WHERE page = NEW.id), 0);
    ELSE
        IF NEW.id <> OLD.id THEN
            RAISE 'the id of page "%" cannot change', OLD.id USING HINT = 'Insert a new page and delete this one.';
        END IF;
        NEW.revision := OLD.revision;
        NEW.updated_at := OLD.updated_at;
        NEW.updated_by := OLD.updated_by;
        IF NEW IS NOT DISTINCT FROM OLD THEN
            RETURN NEW;
        END IF;
        NEW.revision := OLD.revision + 1;
    END IF;
    NEW.updated_at := clock_timestamp();
    NEW.updated_by := soloist.actor();
    RETURN NEW;
END $$;
-- +goose StatementEnd

CREATE TRIGGER stamp BEFORE INSERT OR UPDATE ON soloist.pages FOR EACH ROW EXECUTE FUNCTION soloist.stamp_page();

-- The change feed: each payload is a page id, or empty for "many".
-- +goose StatementBegin
CREATE FUNCTION soloist.record_pages() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        INSERT INTO soloist.revisions SELECT id, revision + 1, clock_timestamp(), soloist.actor(), NULL FROM changed;
    ELSE
        INSERT INTO soloist.revisions SELECT id, revision, updated_at, updated_by, to_jsonb(changed) - 'search' FROM changed
        ON CONFLICT DO NOTHING; -- an update that changed nothing
    END IF;
    IF (SELECT count(*) FROM changed) > 100 THEN
        PERFORM pg_notify('soloist_pages', '');
    ELSE
        PERFORM pg_notify('soloist_pages', id) FROM changed;
    END IF;
    RETURN NULL;
END $$;
-- +goose StatementEnd

CREATE TRIGGER record_insert AFTER INSERT ON soloist.pages REFERENCING NEW TABLE AS changed EXECUTE FUNCTION soloist.record_pages();
CREATE TRIGGER record_update AFTER UPDATE ON soloist.pages REFERENCING NEW TABLE AS changed EXECUTE FUNCTION soloist.record_pages();
CREATE TRIGGER record_delete AFTER DELETE ON soloist.pages REFERENCING OLD TABLE AS changed EXECUTE FUNCTION soloist.record_pages();

-- +goose StatementBegin
CREATE FUNCTION soloist.refuse_truncate() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'TRUNCATE would keep no revision and tell no member' USING HINT = 'Use DELETE FROM soloist.pages.';
END $$;
-- +goose StatementEnd

CREATE TRIGGER refuse_truncate BEFORE TRUNCATE ON soloist.pages EXECUTE FUNCTION soloist.refuse_truncate();

-- +goose Down
DROP TABLE soloist.revisions, soloist.pages;
DROP FUNCTION soloist.refuse_truncate, soloist.record_pages, soloist.stamp_page, soloist.actor, soloist.trigrams;
