-- What the members know of their XWiki, and the way to its job pages. Owned by
-- package internal/xwiki. Nothing here writes to XWiki's tables.

-- +goose Up

-- One row per worker process that is attached to an XWiki. It may come before
-- the process's row in members, so there is no foreign key.
CREATE TABLE soloist.xwiki_reports (
    incarnation integer PRIMARY KEY,
    reported_at timestamptz NOT NULL DEFAULT now(),
    report      jsonb NOT NULL
);

-- The reports that count. One outlasts its worker by a minute, or until the
-- next worker there reports, since XWiki goes on while its worker restarts.
CREATE VIEW soloist.xwiki_members AS
WITH reports AS (SELECT r.*, m.id, m.host, m.gone_at FROM soloist.xwiki_reports r JOIN soloist.members m USING (incarnation))
SELECT id AS member, report
FROM reports r
WHERE gone_at IS NULL
   OR gone_at > now() - interval '1 minute'
      AND NOT EXISTS (SELECT FROM reports next WHERE (next.id, next.host) = (r.id, r.host) AND next.reported_at > r.reported_at);

CREATE TABLE soloist.xwiki_mirror (
    only_row  boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    time_zone text NOT NULL DEFAULT '', -- given to pages that have none of their own
    problems  text[] NOT NULL DEFAULT '{}'
);
INSERT INTO soloist.xwiki_mirror DEFAULT VALUES;

-- Why the singleton's last round with Solr failed. Only the present term's count.
CREATE TABLE soloist.xwiki_solr (
    action  text PRIMARY KEY,
    term    bigint NOT NULL,
    problem text NOT NULL
);

-- The documents of XWiki's extension index into which we wrote what has to be
-- taken back once no member has that version.
CREATE TABLE soloist.xwiki_published (
    id        text PRIMARY KEY,
    findings  boolean NOT NULL,
    installed boolean NOT NULL
);

-- Each value of mailListeners that we took. It outlives the mail, which may be
-- pruned while Solr is away and still has the value.
CREATE TABLE soloist.xwiki_deliveries (
    event       text NOT NULL,
    user_id     text NOT NULL,
    released_at timestamptz, -- when Solr had dropped the value
    PRIMARY KEY (event, user_id)
);
CREATE INDEX xwiki_deliveries_by_age ON soloist.xwiki_deliveries (released_at);

-- The first job object of each page in some wikis, or one row with a wiki's
-- error. Its SQL is dynamic, so nothing of ours depends on XWiki's columns, and
-- it gives up on a lock before an upgrade could take it for a deadlock.
-- +goose StatementBegin
CREATE FUNCTION soloist.xwiki_jobs(schemas text[])
RETURNS TABLE (schema text, page text, name text, cron text, status text, failure text)
LANGUAGE plpgsql STABLE SET lock_timeout = '200ms' AS $$
DECLARE
    wiki text;
BEGIN
    FOREACH wiki IN ARRAY schemas LOOP
        BEGIN
            RETURN QUERY EXECUTE format($query$
                SELECT $1, o.xwo_name::text, coalesce(v.name, ''), coalesce(v.cron, ''), coalesce(v.status, ''), ''
                FROM (SELECT DISTINCT ON (xwo_name) xwo_id, xwo_name FROM %1$I.xwikiobjects
                      WHERE xwo_classname = 'XWiki.SchedulerJobClass' ORDER BY xwo_name, xwo_number) o,
                LATERAL (SELECT max(xws_value::text) FILTER (WHERE xws_name = 'jobName') AS name,
                                max(xws_value::text) FILTER (WHERE xws_name = 'cron') AS cron,
                                max(xws_value::text) FILTER (WHERE xws_name = 'status') AS status
                         FROM %1$I.xwikistrings WHERE xws_id = o.xwo_id) v
                WHERE EXISTS (SELECT FROM %1$I.xwikidoc WHERE xwd_fullname = o.xwo_name AND xwd_translation = 0)
            $query$, wiki) USING wiki;
        EXCEPTION WHEN OTHERS THEN
            RETURN QUERY SELECT wiki, '', '', '', '', SQLERRM;
        END;
    END LOOP;
END $$;
-- +goose StatementEnd

-- For the triggers that "worker xwiki install" puts on xwikidoc and
-- xwikiobjects. It runs inside users' saves, so it lets no error out. The payload
-- is the wiki's schema.
-- +goose StatementBegin
CREATE FUNCTION soloist.xwiki_changed() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
DECLARE
    classes  CONSTANT text[] := '{XWiki.SchedulerJobClass,XWiki.XWikiServerClass}';
    relevant boolean;
BEGIN
    BEGIN
        IF TG_TABLE_NAME = 'xwikiobjects' THEN
            relevant := ARRAY[to_jsonb(NEW) ->> 'xwo_classname', to_jsonb(OLD) ->> 'xwo_classname'] && classes;
        ELSE
            EXECUTE format('SELECT EXISTS (SELECT FROM %I.xwikiobjects
                                           WHERE xwo_name IN (($1).xwd_fullname, ($2).xwd_fullname) AND xwo_classname = ANY ($3))',
                           TG_TABLE_SCHEMA)
            INTO relevant USING NEW, OLD, classes;
        END IF;
    EXCEPTION WHEN OTHERS THEN
        relevant := true;
    END;
    -- A full queue would fail the commit, where nothing can catch it.
    IF relevant AND pg_notification_queue_usage() < 0.5 THEN
        PERFORM pg_notify('soloist_xwiki', TG_TABLE_SCHEMA);
    END IF;
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END $$;
-- +goose StatementEnd

-- +goose Down
DROP FUNCTION soloist.xwiki_changed, soloist.xwiki_jobs CASCADE;
DROP TABLE soloist.xwiki_deliveries, soloist.xwiki_published, soloist.xwiki_solr, soloist.xwiki_mirror, soloist.xwiki_reports CASCADE;
