package mail

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func address(t testing.TB, text string) (a Address) {
	t.Helper()
	pgtest.Must(t, a.UnmarshalText([]byte(text)))
	return a
}

func TestANoticeCommitsWithItsTransaction(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	outbox := Outbox{address(t, "Ops <ops@example.com>"), address(t, " ops@example.com"), address(t, "sec@example.com")}
	for subject, failure := range map[string]error{"kept": nil, "dropped": errors.New("rolled back")} {
		err := pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
			pgtest.Must(t, outbox.Add(t.Context(), tx, subject, "text\x00"))
			return failure
		})
		if !errors.Is(err, failure) {
			t.Fatal(err)
		}
	}
	got := pgtest.Value[string](t, pool, "SELECT string_agg(subject || ' ' || recipient, ', ' ORDER BY recipient) FROM soloist.mails")
	if got != "kept ops@example.com, kept sec@example.com" {
		t.Errorf("the outbox holds %s", got)
	}
}
