// Package screen prints text that may come from a compromised node. It escapes every argument,
// so that such text cannot move the cursor or set a colour.
package screen

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Printer writes lines and tables. It keeps the first error for Err,
// and is safe for concurrent use.
type Printer struct {
	w      io.Writer
	colour bool

	mu  sync.Mutex
	err error
}

// New returns a Printer that uses colour if w is a terminal and NO_COLOR is not set.
func New(w io.Writer) *Printer {
	file, isFile := w.(*os.File)
	wanted := os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	return &Printer{w: w, colour: isFile && wanted && supportsColour(file)}
}

// Err returns the first error in writing.
func (p *Printer) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// Text is a string and its colour.
type Text struct {
	value string
	// sgr is the ANSI code of the colour, or empty for none.
	sgr string
}

// Plain is text in the terminal's own colour.
func Plain[S ~string](s S) Text { return Text{string(s), ""} }

// Good is green.
func Good[S ~string](s S) Text { return Text{string(s), "32"} }

// Warning is yellow.
func Warning[S ~string](s S) Text { return Text{string(s), "33"} }

// Bad is red.
func Bad[S ~string](s S) Text { return Text{string(s), "31"} }

// Bold is for headings.
func Bold[S ~string](s S) Text { return Text{string(s), "1"} }

// Lines is text whose line breaks are kept. Later lines are indented, so that they
// cannot be mistaken for the program's own output.
type Lines string

// Linef prints one line. Every argument is escaped, and takes the verb %s.
func (p *Printer) Linef(format string, args ...any) {
	safe := make([]any, len(args))
	for i, arg := range args {
		switch arg := arg.(type) {
		case Text:
			safe[i] = p.render(arg)
		case Lines:
			lines := strings.Split(strings.TrimRight(string(arg), "\n"), "\n")
			for i := range lines {
				lines[i] = Escape(lines[i])
			}
			safe[i] = strings.Join(lines, "\n    ")
		default:
			safe[i] = Escape(fmt.Sprint(arg))
		}
	}
	p.write(fmt.Sprintf(format, safe...) + "\n")
}

// Table prints rows in aligned columns, each row after the indent.
func (p *Printer) Table(indent string, rows [][]Text) {
	var widths []int
	for _, row := range rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], cell.width())
		}
	}
	for _, row := range rows {
		line := indent
		for i, cell := range row {
			line += p.render(cell) + strings.Repeat(" ", widths[i]-cell.width()+3)
		}
		p.write(strings.TrimRight(line, " ") + "\n")
	}
}

// Header returns a table's first row.
func Header(titles ...string) []Text {
	row := make([]Text, len(titles))
	for i, title := range titles {
		row[i] = Bold(title)
	}
	return row
}

// JSON prints a value. It also escapes the control characters that JSON allows raw.
func (p *Printer) JSON(value any) {
	var raw bytes.Buffer
	encoder := json.NewEncoder(&raw)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err) // reports are plain data
	}
	var safe strings.Builder
	for _, r := range raw.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	p.write(safe.String())
}

// Escape replaces each non-graphic character with its Go escape sequence, such as \x1b.
func Escape(s string) string {
	var safe strings.Builder
	for _, r := range s { // a byte that is not UTF-8 becomes U+FFFD
		if unicode.IsGraphic(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return safe.String()
}

func (t Text) width() int { return utf8.RuneCountInString(Escape(t.value)) }

func (p *Printer) render(t Text) string {
	if !p.colour || t.sgr == "" || t.value == "" {
		return Escape(t.value)
	}
	return "\x1b[" + t.sgr + "m" + Escape(t.value) + "\x1b[0m"
}

func (p *Printer) write(s string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err == nil {
		_, p.err = io.WriteString(p.w, s)
	}
}
