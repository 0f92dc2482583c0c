package loop

import (
	"context"
	"log/slog"
	"time"
)

// Until repeats call, as Run repeats a step that fails, until it works or ctx ends.
func Until(ctx context.Context, log *slog.Logger, action string, call func(context.Context) error) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	Run(ctx, log, action, nil, func(ctx context.Context) (time.Duration, error) {
		err := call(ctx)
		if err == nil {
			done()
		}
		return 0, err
	})
}
