-- Members, terms and the election. Owned by package lock.
--
-- Advisory lock keys. They never change: two releases with different keys
-- would each elect a singleton during a rollout.
--
--   (1399811183, 1)            the singleton
--   (1399811183, 2)            the fence
--   (1399811183, 3)            migrations
--   (1399811183, 4)            applying pages
--   (1399811184, incarnation)  this process is alive
--   (1399811185, incarnation)  this process stands for the role
--   (1399811186, hash)         one kind of task
--   (1399811187, random)       the probe for poolers
--   (1399811190, 1)            the right to announce published events

-- +goose Up

-- One row per worker process.
CREATE TABLE soloist.members (
    incarnation integer PRIMARY KEY,
    id          text NOT NULL,
    host        text NOT NULL,
    pid         integer NOT NULL,
    version     text NOT NULL,
    scheduler   boolean NOT NULL,
    priority    integer NOT NULL,
    lease       interval NOT NULL,
    unready     text NOT NULL DEFAULT '', -- why it does not stand
    started_at  timestamptz NOT NULL DEFAULT now(),
    seen_at     timestamptz NOT NULL DEFAULT now(),
    gone_at     timestamptz
) WITH (fillfactor = 50);
CREATE INDEX members_present ON soloist.members (incarnation) WHERE gone_at IS NULL;

-- The last manual handover.
CREATE TABLE soloist.handover (
    only_row    boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    incarnation integer NOT NULL
);

CREATE TABLE soloist.terms (
    number      bigint PRIMARY KEY,
    -- After a promotion, two servers can issue the same number.
    token       uuid NOT NULL DEFAULT gen_random_uuid(),
    member      text NOT NULL,
    incarnation integer NOT NULL,
    backend     integer NOT NULL DEFAULT pg_backend_pid(),
    began_at    timestamptz NOT NULL DEFAULT clock_timestamp(),
    ended_at    timestamptz,
    reason      text NOT NULL DEFAULT ''
);
CREATE UNIQUE INDEX terms_one_open ON soloist.terms ((true)) WHERE ended_at IS NULL;

CREATE VIEW soloist.held_locks AS
SELECT classid::bigint AS class, objid::bigint AS key, pid AS backend
FROM pg_locks
WHERE locktype = 'advisory' AND objsubid = 2 AND granted
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database());

-- Members not known to be gone, with what their locks say of them right now.
CREATE VIEW soloist.present_members AS
WITH locks AS MATERIALIZED (SELECT * FROM soloist.held_locks)
SELECT m.*,
       EXISTS (SELECT FROM locks WHERE class = 1399811184 AND key = m.incarnation) AS alive,
       EXISTS (SELECT FROM locks WHERE class = 1399811185 AND key = m.incarnation) AS standing,
       EXISTS (SELECT FROM locks JOIN soloist.terms t USING (backend)
               WHERE class = 1399811183 AND key = 1 AND t.ended_at IS NULL AND t.incarnation = m.incarnation) AS leads,
       EXISTS (SELECT FROM soloist.handover h WHERE h.incarnation = m.incarnation) AS chosen
FROM soloist.members m
WHERE gone_at IS NULL;

-- Why the given process should leave the role to another, or NULL. Only a
-- member that stands right now counts, so the role is never left to nobody.
-- +goose StatementBegin
CREATE FUNCTION soloist.reason_to_yield(me integer) RETURNS text LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (
        WITH present AS MATERIALIZED (SELECT * FROM soloist.present_members)
        SELECT CASE WHEN other.scheduler > mine.scheduler THEN 'yielded to ' || other.id || ', which has the scheduler on'
                    WHEN other.chosen THEN 'handed over to ' || other.id
                    ELSE 'yielded to ' || other.id || ', which has a higher priority' END
        FROM present other, present mine
        WHERE mine.incarnation = me AND other.alive AND other.standing
          AND (other.scheduler, other.chosen, other.priority) > (mine.scheduler, mine.chosen, mine.priority)
        ORDER BY other.scheduler DESC, other.chosen DESC, other.priority DESC
        LIMIT 1);
END $$;
-- +goose StatementEnd

-- One round of waiting for the singleton's lock. Rounds are short because a
-- waiter's snapshot keeps VACUUM from removing the application's dead rows.
-- +goose StatementBegin
CREATE FUNCTION soloist.await_lock(me integer) RETURNS boolean LANGUAGE plpgsql
SET lock_timeout = '1s' SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM pg_advisory_lock(1399811185, me);
    -- Planned now, so that begin_term need not plan it during a takeover.
    PERFORM soloist.reason_to_yield(me);
    BEGIN
        PERFORM pg_advisory_lock(1399811183, 1);
        RETURN true;
    EXCEPTION WHEN lock_not_available THEN
        NULL;
    END;
    BEGIN
        -- The backstop for a member's session that its idle timeout did not end.
        PERFORM pg_terminate_backend(holder.backend)
        FROM soloist.held_locks holder
        JOIN soloist.held_locks standing ON standing.backend = holder.backend AND standing.class = 1399811185
        JOIN soloist.members m ON m.incarnation = standing.key
        CROSS JOIN pg_stat_get_activity(holder.backend) activity
        WHERE holder.class = 1399811183 AND holder.key = 1 AND m.incarnation <> me
          AND activity.state_change < clock_timestamp() - 2 * m.lease - interval '1s';
    EXCEPTION WHEN insufficient_privilege THEN
        NULL;
    END;
    -- The lock can be granted in the instant of the timeout.
    RETURN pg_try_advisory_lock(1399811183, 1);
END $$;
-- +goose StatementEnd

-- Gives up the lock, however often it is held, and goes on standing.
-- +goose StatementBegin
CREATE FUNCTION soloist.release_lock(me integer) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_unlock_all();
    SELECT pg_advisory_lock(1399811185, me);
$$;
-- +goose StatementEnd

-- Called with the lock held. Returns the new term, or releases the lock and
-- returns nothing when a better member stands.
-- +goose StatementBegin
CREATE FUNCTION soloist.begin_term(me integer) RETURNS SETOF soloist.terms LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
    IF soloist.reason_to_yield(me) IS NOT NULL THEN
        PERFORM soloist.release_lock(me);
        RETURN;
    END IF;
    -- Wait for the last term's commits. One that is stuck is ended.
    FOR round IN 1..100 LOOP
        BEGIN
            PERFORM pg_advisory_xact_lock(1399811183, 2);
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            IF round = 100 THEN RAISE; END IF;
            PERFORM pg_terminate_backend(backend) FROM soloist.held_locks
            WHERE class = 1399811183 AND key = 2 AND round >= 3;
        END;
    END LOOP;
    SET LOCAL lock_timeout = 0;
    UPDATE soloist.terms t
    SET (ended_at, reason) = (
        SELECT CASE WHEN seen > clock_timestamp() - 2 * lease THEN clock_timestamp() ELSE seen END,
               CASE WHEN t.began_at < pg_postmaster_start_time() THEN 'PostgreSQL restarted or failed over'
                    WHEN seen < clock_timestamp() - lease / 2 THEN 'the member went silent: frozen, cut off or dead'
                    ELSE 'the member died or lost its connection' END
        FROM (SELECT greatest(max(seen_at), t.began_at) AS seen, max(lease) AS lease
              FROM soloist.members m WHERE m.incarnation = t.incarnation) last)
    WHERE ended_at IS NULL;
    RETURN QUERY
    INSERT INTO soloist.terms (number, member, incarnation)
    VALUES (coalesce((SELECT max(number) FROM soloist.terms), 0) + 1,
            (SELECT id FROM soloist.members WHERE incarnation = me), me)
    RETURNING *;
END $$;
-- +goose StatementEnd

-- Fails unless the term is current, and keeps it so until the transaction
-- ends. It needs READ COMMITTED: an older snapshot would show a stale term.
-- +goose StatementBegin
CREATE FUNCTION soloist.fence(term bigint, term_token uuid) RETURNS void LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'soloist.fence needs READ COMMITTED';
    END IF;
    PERFORM pg_advisory_xact_lock_shared(1399811183, 2);
    IF NOT EXISTS (SELECT FROM soloist.terms WHERE number = term AND token = term_token AND ended_at IS NULL) THEN
        RAISE 'term % is over', term USING ERRCODE = 'SL001';
    END IF;
END $$;
-- +goose StatementEnd

-- +goose Down
DROP FUNCTION soloist.fence, soloist.begin_term, soloist.release_lock, soloist.await_lock, soloist.reason_to_yield;
DROP VIEW soloist.present_members, soloist.held_locks;
DROP TABLE soloist.terms, soloist.handover, soloist.members;
