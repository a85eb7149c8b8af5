package yamltext_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/internal/yamltext"
)

func TestTheOffendingLineIsQuoted(t *testing.T) {
	// The arrow marks the offending line.
	for name, marked := range map[string]string{
		"a tab as indentation":              "a:\n→\t- b\n",
		"a tab after a value":               "a:\n  b: c\n\n→\td: e\nf: g\n",
		"a tab on the first line":           "→\ta: b\nc: d\n",
		"a tab in a block of text":          "a: |\n  b\n  c\n→\td\n",
		"no final newline":                  "a: b\n→c: d: e",
		"a no-break space after a colon":    "a: b\n→c:\u00a0d\n\ne: f\n",
		"the same on the first line":        "→a:\u00a0b\n# c: d\ne: f\n",
		"the same on a block's first line":  "a:\n→  b:\u00a0c\n  d: e\n",
		"no-break spaces as indentation":    "a:\n→\u00a0\u00a0b: c\n  d: e\n",
		"a no-break space after a dash":     "a:\n  - b\n→  -\u00a0c\n  - d\n",
		"too little indentation":            "x: y\na:\n    b: c\n    d: e\n→  f: g\nh: i\n",
		"too much indentation":              "a: b\n→  c: d\n",
		"two colons after a list's item":    "- a\n→- b: c: d\n",
		"an item among keys":                "a:\n  b: c\n  d: e\n→  - f\n",
		"an open bracket":                   "a: b\n→c: [d, e\nf: g\nh: i\n",
		"an open bracket on the first line": "→c: [d, e\nf: g\n",
		"a missing comma":                   "{\n \"a\": [\n  1\n ],\n→ \"b\": \"c\"\n \"d\": 2\n}\n",
		"an open quote":                     "→a: 'b\nc: d\ne: f\n",
		"an open quote before another":      "x: y\n→a: \"b\nc: d\ne: \"f\"\n",
		"an unknown alias":                  "a: b\n→c: *d\ne: f\n",
		"a control character":               "a: b\n→c: \x1b[0m\ne: f\n",
		"Latin-1":                           "a: b\n→c: caf\xe9 noir\ne: f\n",
		"a later document":                  "a: b\n---\nc:\n  d: e\n→ f: g\n",
	} {
		before, after, _ := strings.Cut(marked, "→")
		line, _, _ := strings.Cut(after, "\n")
		number, quoted := fmt.Sprintf("line %d: ", 10+strings.Count(before, "\n")), fmt.Sprintf(", in %q;", line)
		for _, text := range []string{before + after, "\ufeff" + strings.ReplaceAll(before+after, "\n", "\r\n")} {
			_, err := yamltext.Parse(text, 10, yamltext.Documents)
			if got := fmt.Sprint(err); !strings.HasPrefix(got, number) || !strings.Contains(got, quoted) || strings.Count(got, "line ") != 1 {
				t.Errorf("%s: got %v, want %s...%s", name, err, number, quoted)
			}
		}
	}
}

func TestALongLineIsShortened(t *testing.T) {
	long := strings.Repeat("é", 100_000)
	for line, want := range map[string]string{"b: c: " + long: `"b: c: éé`, long + "\x01" + long: `é\x01é`} {
		_, err := yamltext.Parse("a: b\n"+line+"\n", 1, yamltext.Documents)
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "line 2: ") || !strings.Contains(got, want) || len(got) > 500 {
			t.Errorf("got %.600s, want %s", got, want)
		}
	}
}
