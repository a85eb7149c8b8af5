package config

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/internal/yamltext"
)

// maxNodes limits how far YAML aliases can expand a small document.
const maxNodes = 100_000

// document decodes the config and records the line of each value, by a path such as roles[0].name.
// The YAML libraries report either lines or JSON field names, and a good error needs both.
type document struct {
	lines map[string]int
	nodes int
	// problems are the values that cannot be used, in the order in which they were found.
	problems []problem
	// skip holds the paths that decode leaves out.
	skip map[string]bool
}

// problem is an error in the value at a path.
type problem struct {
	path string
	err  error
}

var (
	errUnknownKey = errors.New("unknown key")
	errTooLarge   = errors.New("the config is too large; use fewer aliases")
)

// decode fills in the fields of c that the text sets. A null leaves the default. It fails only
// if the text cannot be read at all, and notes a value that does not fit its field as a problem.
func decode(text string, c *Config, skip map[string]bool) (*document, error) {
	doc := &document{lines: map[string]int{}, skip: skip}
	switch roots, err := yamltext.Parse(text, 1, yamltext.Documents); {
	case err != nil:
		return nil, fmt.Errorf("%s is not valid YAML: %w", Key, err)
	case len(roots) == 0:
		return doc, nil
	case len(roots) > 1:
		return nil, fmt.Errorf("%s line %d: a second YAML document starts here; remove the ---", Key, roots[1].Line)
	default:
		return doc, doc.decodeValue(roots[0].Content[0], "", reflect.ValueOf(c).Elem())
	}
}

// check notes the error, unless it is nil.
func (d *document) check(path string, err error) {
	if err != nil {
		d.problems = append(d.problems, problem{path, d.errorAt(path, err)})
	}
}

func (d *document) has(path string) bool { return d.lines[path] > 0 }

// errorAt returns an error at the path's line, or that of its nearest parent.
func (d *document) errorAt(path string, err error) error {
	near := path
	for !d.has(near) && near != "" {
		near = near[:max(0, strings.LastIndexAny(near, ".["))]
	}
	if path == "" {
		return fmt.Errorf("%s line %d: %w", Key, d.lines[near], err)
	}
	if quoted := strconv.Quote(path); quoted != `"`+path+`"` {
		path = quoted // a no-break space that was meant as indentation becomes part of the key
	}
	return fmt.Errorf("%s line %d: %s: %w", Key, d.lines[near], path, err)
}

func (d *document) decodeValue(node *yaml.Node, path string, out reflect.Value) error {
	line := node.Line
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if node.ShortTag() == "!!null" || d.skip[path] {
		return nil
	}
	d.lines[path] = line
	if d.nodes++; d.nodes > maxNodes {
		return d.errorAt(path, errTooLarge)
	}
	if out.Kind() == reflect.Pointer {
		out.Set(reflect.New(out.Type().Elem()))
		out = out.Elem()
	}
	mismatch := func(want string) error {
		d.check(path, fmt.Errorf("found %s; write %s", describe(node), want))
		return nil
	}

	switch {
	case out.Type() == reflect.TypeFor[metav1.Duration]():
		duration, err := time.ParseDuration(node.Value)
		if err != nil || duration < 0 {
			return mismatch("a duration with its unit, such as 90s or 2m")
		}
		out.Set(reflect.ValueOf(metav1.Duration{Duration: duration}))
	case out.Kind() == reflect.Struct || out.Kind() == reflect.Map:
		if node.Kind != yaml.MappingNode {
			return mismatch("keys and values, as in key: value")
		}
		return d.decodeMapping(node, path, out)
	case out.Kind() == reflect.Slice:
		if node.Kind != yaml.SequenceNode {
			return mismatch("a list, with a dash before each item")
		}
		out.Set(reflect.MakeSlice(out.Type(), 0, len(node.Content)))
		for i, item := range node.Content {
			at, value := fmt.Sprintf("%s[%d]", path, i), reflect.New(out.Type().Elem()).Elem()
			if err := d.decodeValue(item, at, value); err != nil {
				return err
			}
			if !d.skip[at] {
				out.Set(reflect.Append(out, value))
			}
		}
	case out.Kind() == reflect.String:
		if node.Kind != yaml.ScalarNode {
			return mismatch("text, in quotes if it holds brackets or a colon")
		}
		out.SetString(node.Value) // keep the text as typed, because "1.10" and "no" are valid label values
	case node.Decode(out.Addr().Interface()) != nil || node.ShortTag() == "!!float":
		if out.Kind() == reflect.Bool {
			return mismatch("true or false, without quotes")
		}
		return mismatch("a whole number, without quotes")
	}
	return nil
}

func (d *document) decodeMapping(node *yaml.Node, path string, out reflect.Value) error {
	var fields map[string]reflect.Value
	if out.Kind() == reflect.Map {
		out.Set(reflect.MakeMap(out.Type()))
	} else {
		fields = fieldsByKey(out)
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		key := pair[0].Value
		at := strings.TrimPrefix(path+"."+key, ".")
		field, known := fields[key]
		var err error
		switch {
		case seen[key]:
			err = errors.New("this key is set twice; keep one")
		case out.Kind() == reflect.Map:
			field = reflect.New(out.Type().Elem()).Elem()
		case !known:
			err = fmt.Errorf("%w; %s", errUnknownKey, suggest(key, slices.Sorted(maps.Keys(fields))))
		}
		if err != nil {
			d.lines[at] = pair[0].Line
			if d.nodes++; d.nodes > maxNodes {
				return d.errorAt(at, errTooLarge)
			}
			d.check(at, err)
			continue
		}
		seen[key] = true
		if err := d.decodeValue(pair[1], at, field); err != nil {
			return err
		}
		if out.Kind() == reflect.Map {
			out.SetMapIndex(reflect.ValueOf(key), field)
		}
	}
	return nil
}

func fieldsByKey(object reflect.Value) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	for i := range object.NumField() {
		key, _, _ := strings.Cut(object.Type().Field(i).Tag.Get("json"), ",")
		fields[key] = object.Field(i)
	}
	return fields
}

func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "keys and values"
	case yaml.SequenceNode:
		return "a list"
	default:
		return fmt.Sprintf("%.60q", node.Value)
	}
}
