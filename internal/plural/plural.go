// Package plural words a number of things in English.
package plural

import "fmt"

// Count gives "1 entry" or "2 entries".
func Count[N int | int64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}
