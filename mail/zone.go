package mail

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	_ "time/tzdata" // an image may have none

	"github.com/soloist/soloist/internal/postgres"
)

// zoneList is the time zones that PostgreSQL knows, since it times the digests.
// Listing them reads every zone's file, and so is done once.
type zoneList struct {
	known atomic.Pointer[map[string]string]
}

// names maps each name in lower case to its spelling.
func (z *zoneList) names(ctx context.Context, db postgres.DB) (map[string]string, error) {
	if known := z.known.Load(); known != nil {
		return *known, nil
	}
	names, err := postgres.Column[string](ctx, db, "SELECT name FROM pg_timezone_names WHERE name <> 'localtime'")
	if err != nil {
		return nil, err
	}
	known := make(map[string]string, len(names))
	for _, name := range names {
		known[strings.ToLower(name)] = name
	}
	z.known.Store(&known)
	return known, nil
}

var locations sync.Map // by name

// location is time.LoadLocation, which reads a file at each call.
func location(name string) (*time.Location, error) {
	if known, ok := locations.Load(name); ok {
		return known.(*time.Location), nil
	}
	loaded, err := time.LoadLocation(name)
	if err == nil {
		locations.Store(name, loaded)
	}
	return loaded, err
}
