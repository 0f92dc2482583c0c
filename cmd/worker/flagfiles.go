package main

import (
	"fmt"
	"os"
	"reflect"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/soloist/soloist/jobs/action"
)

// fromFile gives any flag the content of the file that SOLOIST_NAME_FILE names,
// so that a secret need be in neither the arguments nor the environment.
func fromFile(_ *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	for _, variable := range flag.Envs {
		path := os.Getenv(variable + "_FILE")
		if path == "" {
			continue
		}
		if os.Getenv(variable) != "" {
			return nil, fmt.Errorf("both %s and %[1]s_FILE are set; keep one", variable)
		}
		value, err := action.ReadSecret(path)
		if err != nil {
			// The secret itself is easily put where its path belongs.
			return nil, fmt.Errorf("cannot use %s_FILE: %s", variable, strings.ReplaceAll(err.Error(), path, "the file"))
		}
		if flag.Target.Kind() == reflect.Slice && flag.Tag.Sep != -1 {
			value = kong.JoinEscaped(tidy(strings.FieldsFunc(value, func(r rune) bool { return r == '\n' || r == '\r' })), flag.Tag.Sep)
		}
		return value, nil
	}
	return nil, nil
}
