package paging

import "fmt"

// nearRows is how many rows a search reads in order before it turns to its index.
const nearRows = 1000

// Search selects the first keys of a table that match. The planner cannot tell a
// common word, which a walk in key order finds at once, from a rare one, for
// which that walk reads the whole table. So this walks a little, and asks the
// index only if that was not enough.
//
// Every field is SQL written by us, in which the table is named e.
type Search struct {
	Table, Key string
	Where      string // what the walk can go by, such as the cursor
	Match      string
	// Indexed is true of every match, and has an index. Empty: there is only the walk.
	Indexed string
	Limit   string
}

// SQL is a subquery of distinct keys.
func (s Search) SQL() string {
	first := func(from, where string) string {
		return fmt.Sprintf("(SELECT DISTINCT %s FROM %s e WHERE %s ORDER BY %[1]s LIMIT %[4]s)", s.Key, from, where, s.Limit)
	}
	if s.Indexed == "" {
		return first(s.Table, s.Where+" AND "+s.Match)
	}
	near := first(fmt.Sprintf("(SELECT * FROM %s e WHERE %s ORDER BY %s LIMIT %d)", s.Table, s.Where, s.Key, nearRows), s.Match)
	far := fmt.Sprintf("SELECT %s FROM %s e WHERE (SELECT count(*) FROM near) < %s AND %s AND (%s AND %s) IS TRUE",
		s.Key, s.Table, s.Limit, s.Indexed, s.Where, s.Match)
	return fmt.Sprintf("(WITH near AS MATERIALIZED %s, far AS MATERIALIZED (%s) SELECT * FROM %s found)", near, far, first("(TABLE near UNION ALL TABLE far)", "true"))
}
