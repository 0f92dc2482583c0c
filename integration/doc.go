// Package integration tests and measures the product as its users run it: real
// worker processes on a real PostgreSQL, stopped by real signals. The app beside
// each worker is a stand-in that records what it is asked.
package integration
