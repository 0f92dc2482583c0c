package cron

import (
	"archive/zip"
	"errors"
	"go/build"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestZoneNamesAreForgiving(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		"": "UTC", " ": "UTC", "utc": "UTC", " Europe/Paris\n": "Europe/Paris", "america / new york": "America/New_York",
	} {
		if got := mustParse(t, "0 0 0 * * ?", name).Location().String(); got != want {
			t.Errorf("%q is read as %s, want %s", name, got, want)
		}
	}
}

func TestUnknownAndMachineDependentZonesAreRefused(t *testing.T) {
	t.Parallel()
	for _, name := range []string{
		"Local", " local", "localtime", "posixrules", "right/UTC", "Europe", "Europe/Pariss", "Europe//Paris",
		"./UTC", "../UTC", "+02:00", "UTC\x00", strings.Repeat("A", 10000),
	} {
		if _, err := Parse("0 0 0 * * ?", name); !errors.Is(err, ErrZone) || len(err.Error()) > 200 {
			t.Errorf("%.20q: got %.300v, want a short ErrZone", name, err)
		}
	}
}

// Go's own zone files, unlike most systems', leave all future changes to a rule.
func TestEveryZoneIsSpelledAndTabulatedRight(t *testing.T) {
	t.Parallel()
	archive, err := zip.OpenReader(filepath.Join(build.Default.GOROOT, "lib/time/zoneinfo.zip"))
	if err != nil {
		t.Skipf("this Go has no list of zones: %v", err)
	}
	defer archive.Close()
	for _, file := range archive.File {
		if got := respell(strings.ToLower(file.Name)); got != file.Name || !zoneName.MatchString(got) {
			t.Errorf("%s is spelled %s", file.Name, got)
		}
		location := readLocation(t, file)
		z := newZone(location)
		var moments []int64
		for _, p := range z.periods[2 : len(z.periods)-1] {
			moments = append(moments, p.start-1, p.start)
		}
		for at := int64(0); at < afterAllTicks; at += 100 * day {
			moments = append(moments, at)
		}
		for _, at := range moments {
			_, want := time.Unix(at, 0).In(location).Zone()
			if _, got, _ := z.around(at); got.offset != int64(want) {
				t.Fatalf("%s at %d: the offset is %d, want %d", file.Name, at, got.offset, want)
			}
		}
	}
}

func readLocation(t *testing.T, file *zip.File) *time.Location {
	reader, err := file.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	data, readErr := io.ReadAll(reader)
	location, err := time.LoadLocationFromTZData(file.Name, data)
	if err := errors.Join(readErr, err); err != nil {
		t.Fatal(err)
	}
	return location
}
