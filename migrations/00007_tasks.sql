-- The timers of tasks. Owned by package jobs/tasks, as are River's tables, which
-- River's own migrations make.

-- +goose Up

-- When each kind of task last ran to its end.
CREATE TABLE soloist.task_times (
    kind     text NOT NULL,
    scope    text NOT NULL, -- a member id, or empty for the cluster
    ended_at timestamptz NOT NULL,
    PRIMARY KEY (kind, scope)
);

-- +goose Down
DROP TABLE soloist.task_times;
