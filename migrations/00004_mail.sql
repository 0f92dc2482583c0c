-- Users, events and mail. Owned by package mail.
--
-- An owner is a member id, or '' for none.

-- +goose Up

CREATE TABLE soloist.users (
    id         text PRIMARY KEY,
    email      text NOT NULL,
    "interval" text NOT NULL CHECK ("interval" IN ('live', 'hourly', 'daily', 'weekly', 'never')),
    time_zone  text NOT NULL,
    types      text[],     -- NULL is all
    since      timestamptz -- older events are not for this user
);

-- '' leaves a part open. A page is a whole reference, and so has no space beside it.
CREATE TABLE soloist.watches (
    user_id text NOT NULL REFERENCES soloist.users ON DELETE CASCADE,
    wiki    text NOT NULL,
    space   text NOT NULL,
    page    text NOT NULL CHECK (space = '' OR page = ''),
    author  text NOT NULL,
    exclude boolean NOT NULL
);
CREATE INDEX watches_by_user ON soloist.watches (user_id);
CREATE INDEX watches_by_place ON soloist.watches (author, wiki, space, page);

CREATE TABLE soloist.events (
    number      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id          text NOT NULL UNIQUE,
    type        text NOT NULL,
    wiki        text NOT NULL,
    page        text NOT NULL,
    title       text NOT NULL,
    summary     text NOT NULL,
    url         text NOT NULL,
    author      text NOT NULL,
    date        timestamptz NOT NULL,
    everyone    boolean NOT NULL,
    audience    text[] NOT NULL,
    targets     text[] NOT NULL,
    owner       text NOT NULL,
    received_at timestamptz NOT NULL,
    prefiltered boolean NOT NULL DEFAULT false
);
CREATE INDEX events_waiting ON soloist.events (owner, number) WHERE NOT prefiltered;
CREATE INDEX events_by_age ON soloist.events (received_at) WHERE prefiltered;

-- What the app has published, on its way to events. A unique id here would
-- make one of the app's transactions wait for another.
CREATE TABLE soloist.published (
    number      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    event       jsonb NOT NULL,
    received_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- One row for each event that a user is to get, until it moves into a mail.
CREATE TABLE soloist.pending (
    user_id   text NOT NULL REFERENCES soloist.users ON DELETE CASCADE,
    event     bigint NOT NULL,
    owner     text NOT NULL,
    date      timestamptz NOT NULL, -- the event's
    digest_at timestamptz,          -- NULL is live
    PRIMARY KEY (user_id, event)
);
CREATE INDEX pending_live ON soloist.pending (owner, date) WHERE digest_at IS NULL;
CREATE INDEX pending_digests ON soloist.pending (digest_at) WHERE digest_at IS NOT NULL;

CREATE TABLE soloist.mails (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind        text NOT NULL, -- live, digest or notice
    user_id     text REFERENCES soloist.users ON DELETE CASCADE,
    recipient   text NOT NULL,
    events      bigint[] NOT NULL DEFAULT '{}',
    subject     text NOT NULL DEFAULT '', -- of a notice
    body        text NOT NULL DEFAULT '',
    owner       text NOT NULL DEFAULT '',
    state       text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'sending', 'sent', 'failed')),
    due_at      timestamptz NOT NULL DEFAULT now(), -- while sending: until when nobody may take it away
    message_id  text,    -- set by the first claim
    member      text,    -- who claimed it last
    incarnation integer,
    claim       bigint,
    attempts    integer NOT NULL DEFAULT 0,
    uncertain   boolean NOT NULL DEFAULT false, -- the relay may have it already
    reason      text NOT NULL DEFAULT '',
    created_at  timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz
);
CREATE INDEX mails_due ON soloist.mails (owner, due_at) WHERE state = 'pending';
-- Newest first. With a plain id, the planner could read one of these whole to find one mail.
CREATE INDEX mails_by_state ON soloist.mails (state, (-id));
CREATE INDEX mails_by_user ON soloist.mails (user_id, (-id));
CREATE INDEX mails_by_age ON soloist.mails (finished_at) WHERE finished_at IS NOT NULL;

-- Each process says whether it has a relay, and what is wrong with it.
CREATE TABLE soloist.mailers (
    incarnation integer PRIMARY KEY REFERENCES soloist.members ON DELETE CASCADE,
    has_relay   boolean NOT NULL,
    problem     text NOT NULL DEFAULT ''
);

-- The members that own unfinished work, found with one index probe each.
CREATE VIEW soloist.mail_owners AS
WITH RECURSIVE owners (owner) AS (
    SELECT ''
    UNION ALL
    SELECT least((SELECT owner FROM soloist.events WHERE NOT prefiltered AND owner > o.owner ORDER BY owner LIMIT 1),
                 (SELECT owner FROM soloist.pending WHERE digest_at IS NULL AND owner > o.owner ORDER BY owner LIMIT 1),
                 (SELECT owner FROM soloist.mails WHERE state = 'pending' AND owner > o.owner ORDER BY owner LIMIT 1))
    FROM owners o WHERE o.owner IS NOT NULL
)
SELECT owner FROM owners WHERE owner <> '';

-- The first full hour, midnight or Monday after a moment. NULL for live mail.
-- +goose StatementBegin
CREATE FUNCTION soloist.next_digest(every text, zone text, after timestamptz) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT CASE every
        WHEN 'hourly' THEN date_trunc('hour', after, zone) + interval '1 hour'
        WHEN 'daily' THEN (date_trunc('day', after AT TIME ZONE zone) + interval '1 day') AT TIME ZONE zone
        WHEN 'weekly' THEN (date_trunc('week', after AT TIME ZONE zone) + interval '7 days') AT TIME ZONE zone
    END
$$;
-- +goose StatementEnd

-- The app's way to publish an event inside its own transaction. It takes what
-- POST /events does, within the same limits.
-- +goose StatementBegin
CREATE FUNCTION soloist.publish_event(event jsonb) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    limits CONSTANT jsonb := '{"id": 512, "type": 512, "wiki": 255, "page": 1536, "author": 512,
                               "title": 4096, "summary": 65536, "url": 8192, "date": 64}';
    blank CONSTANT text := E' \t\r\n';
    tidy jsonb := '{}';
    field text;
    value jsonb;
    fault text;
    dated timestamptz;
BEGIN
    IF jsonb_typeof(event) IS DISTINCT FROM 'object' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'an event must be a JSON object';
    END IF;
    FOR field, value IN SELECT * FROM jsonb_each('{"id": "", "type": "", "wiki": "", "audience": []}' || jsonb_strip_nulls(event)) LOOP
        IF jsonb_typeof(value) = 'string' THEN
            value := to_jsonb(btrim(value #>> '{}', blank));
        END IF;
        IF field = 'audience' AND lower(value #>> '{}') = 'everyone' THEN
            value := '"everyone"';
        ELSIF field IN ('audience', 'targets') THEN
            IF jsonb_typeof(value) <> 'array' OR value @? 'strict $[*] ? (@.type() != "string" || @ like_regex "^\\s*$")' THEN
                fault := 'must be a list of user ids';
            ELSIF field = 'audience' AND value = '[]' THEN
                fault := 'is required: "everyone", or the ids of the users who may see the event';
            ELSE
                value := to_jsonb(ARRAY(SELECT btrim(jsonb_array_elements_text(value), blank)));
            END IF;
        ELSIF NOT limits ? field THEN
            fault := 'unknown field';
        ELSIF jsonb_typeof(value) <> 'string' THEN
            fault := 'must be text';
        ELSIF octet_length(value #>> '{}') > (limits ->> field)::integer THEN
            fault := format('is longer than %s bytes', limits ->> field);
        ELSIF value = '""' THEN
            fault := CASE WHEN field IN ('id', 'type', 'wiki') THEN 'is required' END;
            value := NULL;
        ELSIF field = 'date' THEN
            BEGIN
                dated := substring(upper(value #>> '{}') FROM '^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d(?::?\d\d)?)$');
            EXCEPTION WHEN data_exception THEN
                NULL;
            END;
            fault := CASE WHEN dated IS NULL THEN 'must be like 2026-03-01T09:30:00Z, with Z or an offset'
                          WHEN dated > clock_timestamp() + interval '24 hours' THEN 'is more than a day in the future' END;
        END IF;
        IF fault IS NOT NULL THEN
            RAISE invalid_parameter_value USING MESSAGE = field || ': ' || fault;
        END IF;
        tidy := tidy || jsonb_build_object(field, value);
    END LOOP;
    INSERT INTO soloist.published (event) VALUES (tidy);
END $$;
-- +goose StatementEnd
REVOKE ALL ON FUNCTION soloist.publish_event FROM PUBLIC;

-- Transactions that notify commit one at a time, so of those that are committing
-- together only one does. The singleton looks again a second after it was woken.
-- +goose StatementBegin
CREATE FUNCTION soloist.announce_published() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_try_advisory_xact_lock(1399811190, 1) THEN
        PERFORM pg_notify('soloist_mail', '');
    END IF;
    RETURN NULL;
END $$;
-- +goose StatementEnd
CREATE CONSTRAINT TRIGGER announce AFTER INSERT ON soloist.published INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION soloist.announce_published();

-- +goose Down
DROP FUNCTION soloist.announce_published, soloist.publish_event, soloist.next_digest CASCADE;
DROP VIEW soloist.mail_owners;
DROP TABLE soloist.mailers, soloist.mails, soloist.pending, soloist.published, soloist.events, soloist.watches, soloist.users;
