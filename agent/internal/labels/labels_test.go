package labels

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/mooring-dev/mooring/internal/hostfs"
	"github.com/mooring-dev/mooring/test/hosttest"
)

const clean = "example.com/rack=r7\nempty=\n"

func read(t *testing.T, files map[string]string) Result {
	root := hosttest.Root(t, nil)
	for name, content := range files {
		hosttest.Write(t, root, dir+"/"+name, content)
	}
	return Reader(root)()
}

func spellings(t testing.TB) map[string]string {
	all := map[string]string{
		"clean":           clean,
		"comments":        "# racks\n\n  # indented\nexample.com/rack=r7 # the top one\nempty= # none\n",
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"byte-order mark": "\ufeff# racks\n\ufeff" + clean,
		"spaces":          " example.com/rack\t=\u00a0r7 \nempty = \n",
		"quotes":          "example.com/rack=\"r7\"\nempty=''\n",
		"curly quotes":    "example.com/rack=“r7”\nempty=\n",
		"no last newline": strings.TrimSpace(clean),
		"repeated":        clean + clean,
	}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(all["CRLF"])
		if err != nil {
			t.Fatal(err)
		}
		all[fmt.Sprint("UTF-16 ", order)] = text
	}
	return all
}

func TestEverySpellingReadsAsTheCleanFile(t *testing.T) {
	want := map[string]string{"example.com/rack": "r7", "empty": ""}
	for name, content := range spellings(t) {
		files := map[string]string{"rack": content}
		for _, other := range []string{"rack~", ".rack.swp", "#rack#", "rack.BAK", "rack.dpkg-old", "rack.rpmsave", "folder/rack"} {
			files[other] = "example.com/rack=old"
		}
		if got := read(t, files); !maps.Equal(got.Labels, want) || got.Warnings != nil {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestBadLinesWarnAndGoodOnesCount(t *testing.T) {
	got := read(t, map[string]string{"a": "x=1\n\nrack r7\nbad key=1\ny=two words\n", "b": "x=2\n"})
	want := []string{
		"labels.d/a:3: no '=' in this line",
		`labels.d/a:4: "bad key" is not a label key`,
		"labels.d/a:5: the value of y is not a label value",
		"labels.d/b:1: overrides x from labels.d/a:1",
	}
	if !maps.Equal(got.Labels, map[string]string{"x": "2"}) || !slices.EqualFunc(got.Warnings, want, strings.HasPrefix) {
		t.Errorf("got %+v", got)
	}
	if got := read(t, map[string]string{"a": strings.Repeat("bad\n", 100)}).Warnings; got[len(got)-1] != "labels.d: 90 more warnings" {
		t.Errorf("got %q", got)
	}
}

func TestNoneIsNotUnknown(t *testing.T) {
	if got := read(t, nil); got.Labels == nil || got.Warnings != nil {
		t.Errorf("with no folder, got %+v", got)
	}

	var many strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&many, "example.com/key-%d=value\n", i)
	}
	dangling := hosttest.Root(t, map[string]string{dir + "/rack": clean})
	if err := os.Symlink("/not/mounted", filepath.Join(string(dangling), dir, "link")); err != nil {
		t.Fatal(err)
	}
	for want, got := range map[string]Result{
		"over the limit of 16 KiB":    read(t, map[string]string{"many": many.String()}),
		"labels.d/utf16: holds a NUL": read(t, map[string]string{"rack": clean, "utf16": "a\x00=\x001\x00"}),
		"labels.d/utf32: holds a NUL": read(t, map[string]string{"utf32": "\xff\xfe\x00\x00a\x00\x00\x00"}),
		"labels.d/torn: holds a NUL":  read(t, map[string]string{"torn": clean + "\x00\x00\x00"}),
		"labels.d/link: no such file": Reader(dangling)(),
		"--host-root":                 Reader(hostfs.Root(filepath.Join(t.TempDir(), "absent")))(),
	} {
		if got.Labels != nil || len(got.Warnings) != 1 || !strings.Contains(got.Warnings[0], want) {
			t.Errorf("got %+v, want unknown labels and %q", got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, content := range spellings(f) {
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		content, _ := decode(data)
		for l := range parse(content) {
			if l.err == nil && len(validation.IsQualifiedName(l.key))+len(validation.IsValidLabelValue(l.value)) > 0 {
				t.Errorf("accepted %q=%q", l.key, l.value)
			}
		}
	})
}
