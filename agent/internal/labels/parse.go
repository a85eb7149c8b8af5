package labels

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"strings"
	"unicode"

	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/util/validation"
)

// line is one parsed line: a label, or the reason why it is not one.
type line struct {
	number int
	text   string
	// terminated is false for a last line with no line ending.
	terminated bool
	key, value string
	err        error
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// parse yields every line that is neither blank nor a comment.
func parse(content string) iter.Seq[line] {
	return func(yield func(line) bool) {
		number := 0
		for text := range strings.Lines(lineEnds.Replace(content)) {
			number++
			terminated := strings.HasSuffix(text, "\n")
			if text = trim(withoutComment(text)); text == "" {
				continue
			}
			key, value, err := parseLine(text)
			if !yield(line{number, text, terminated, key, value, err}) {
				return
			}
		}
	}
}

// decode reads UTF-8, or UTF-16 with a byte-order mark. A NUL means another encoding or a damaged file.
// That is an error, because skipping the unreadable lines would remove their labels from the Node.
func decode(data []byte) (string, error) {
	text, _, err := transform.Bytes(utf.BOMOverride(transform.Nop), data)
	if bytes.IndexByte(text, 0) >= 0 {
		return "", errors.New("holds a NUL byte: save it as UTF-8, or as UTF-16 with a byte-order mark")
	}
	return string(text), err
}

// withoutComment cuts at a '#' that starts the line or follows a space.
func withoutComment(text string) string {
	previous := ' '
	for i, r := range text {
		if r == '#' && blank(previous) {
			return text[:i]
		}
		previous = r
	}
	return text
}

// blank matches white space and invisible characters: a byte-order mark left inside concatenated files, a
// zero-width space, and DOS's end-of-file mark.
func blank(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' || r == '\x1a' }

func trim(text string) string { return strings.TrimFunc(text, blank) }

func parseLine(text string) (key, value string, err error) {
	key, value, found := strings.Cut(text, "=")
	if !found {
		return "", "", errors.New("no '=' in this line")
	}
	key, value = trim(key), unquote(trim(value))
	if len(validation.IsQualifiedName(key)) > 0 {
		return "", "", fmt.Errorf("%.64q is not a label key: write NAME or DOMAIN/NAME, where NAME is %s", key, nameRule)
	}
	if len(validation.IsValidLabelValue(value)) > 0 {
		return "", "", fmt.Errorf("the value of %s is not a label value: it must be empty, or %s", key, nameRule)
	}
	return key, value, nil
}

const nameRule = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"

func unquote(value string) string {
	for _, quotes := range [][2]string{{`"`, `"`}, {`'`, `'`}, {"“", "”"}, {"‘", "’"}} {
		if inner, ok := strings.CutPrefix(value, quotes[0]); ok {
			if inner, ok = strings.CutSuffix(inner, quotes[1]); ok {
				return inner
			}
		}
	}
	return value
}
