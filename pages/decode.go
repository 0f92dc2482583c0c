package pages

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/soloist/soloist/internal/fault"
)

// shown are the fields that a reply adds to a definition. They are passed over,
// so that what was read can be edited and sent back.
var shown = []string{"set", "owner", "hold", "revision", "updated_at", "updated_by", "error", "next_fire_at", "previous_fire_at", "last_run"}

const (
	maxMergeDepth = 10
	// nodeCost is charged for each value besides its text.
	nodeCost = 4
)

// decoder fills a Definition from a node. Unlike the libraries' decoders it
// names the field in every error, and refuses a field that is given twice.
type decoder struct {
	// size is of the file with its aliases written out.
	size int
}

type entry struct {
	key   string
	value *yaml.Node
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}

func fieldName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}

func (d *decoder) follow(node *yaml.Node, path string) (*yaml.Node, error) {
	node = cmp.Or(node.Alias, node)
	if d.size += nodeCost*(1+len(node.Content)) + len(node.Value); d.size > 4*MaxFileBytes {
		return nil, fault.Fieldf(path, "the file is too large once its aliases are written out")
	}
	return node, nil
}

func (d *decoder) decode(node *yaml.Node, into reflect.Value, path string) error {
	node, err := d.follow(node, path)
	if err != nil || isNull(node) {
		return err
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return d.decode(node, into.Elem(), path)
	case reflect.Struct:
		return d.decodeStruct(node, into, path)
	case reflect.Map:
		entries, err := d.entries(node, path, 0)
		values := Values{}
		for _, e := range entries {
			var value string
			err = cmp.Or(err, d.decode(e.value, reflect.ValueOf(&value).Elem(), path+"."+e.key))
			values[e.key] = value
		}
		into.Set(reflect.ValueOf(values))
		return err
	case reflect.Slice:
		if node.Kind != yaml.SequenceNode {
			return fault.Fieldf(path, "must be a list, as in [backup, --full]")
		}
		into.Set(reflect.MakeSlice(into.Type(), len(node.Content), len(node.Content)))
		for i, item := range node.Content {
			if isNull(item) {
				return fault.Fieldf(path, "item %d is null; put it in quotes", i+1)
			}
			if err := d.decode(item, into.Index(i), path); err != nil {
				return err
			}
		}
	case reflect.Int:
		n, err := strconv.Atoi(strings.TrimSuffix(strings.TrimSpace(node.Value), ".0"))
		if err != nil {
			return fault.Fieldf(path, "must be a whole number")
		}
		into.SetInt(int64(n))
	default:
		if node.Kind != yaml.ScalarNode {
			return fault.Fieldf(path, "must be text; put it in quotes")
		}
		into.SetString(node.Value)
	}
	return nil
}

// decodeStruct goes on past a fault, so that the page's id is there to name it.
func (d *decoder) decodeStruct(node *yaml.Node, into reflect.Value, path string) error {
	entries, err := d.entries(node, path, 0)
	names := make([]string, into.NumField())
	for i := range names {
		names[i] = fieldName(into.Type().Field(i))
	}
	given := make([]bool, len(names))
	for _, e := range entries {
		name := strings.ToLower(strings.TrimSpace(e.key))
		field := strings.TrimPrefix(path+"."+name, ".")
		switch i := slices.Index(names, name); {
		case i >= 0 && given[i]:
			err = cmp.Or(err, fault.Fieldf(field, "is given twice"))
		case i >= 0:
			given[i] = true
			err = cmp.Or(err, d.decode(e.value, into.Field(i), field))
		case err == nil && !slices.Contains(shown, field):
			err = fault.Fieldf(strings.TrimPrefix(path+"."+e.key, "."), "unknown field; the fields here are %s", strings.Join(names, ", "))
		}
	}
	return err
}

// entries lists a mapping's own entries, then those that << merges in.
func (d *decoder) entries(node *yaml.Node, path string, depth int) ([]entry, error) {
	if node.Kind != yaml.MappingNode {
		return nil, fault.Fieldf(path, "must be a mapping of names to values")
	}
	if depth > maxMergeDepth {
		return nil, fault.Fieldf(path, "merges are nested more than %d deep", maxMergeDepth)
	}
	var (
		entries []entry
		merged  []*yaml.Node
		err     error
	)
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := cmp.Or(pair[0].Alias, pair[0]), pair[1]
		d.size += len(key.Value)
		switch {
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.Tag == "!!merge":
			merged = append(merged, value)
		case seen[key.Value]:
			err = cmp.Or(err, fault.Fieldf(strings.TrimPrefix(path+"."+key.Value, "."), "is given twice; pages in one file need --- between them"))
		default:
			seen[key.Value] = true
			entries = append(entries, entry{key.Value, value})
		}
	}
	for _, source := range merged {
		source, err := d.follow(source, path)
		if err != nil {
			return entries, err
		}
		inherited, err := d.entries(source, path, depth+1)
		if err != nil {
			return entries, err
		}
		for _, e := range inherited {
			if !seen[e.key] {
				seen[e.key] = true
				entries = append(entries, e)
			}
		}
	}
	return entries, err
}
