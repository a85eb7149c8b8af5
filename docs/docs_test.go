// Package docs_test keeps the manual true: its examples load, and its links lead somewhere.
package docs_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/test/expect"
)

const root = ".."

// A page is a Markdown file, split into its prose and its fenced blocks.
type page struct {
	path   string // from the top of the checkout
	prose  []line
	blocks []block
}

type line struct {
	number int
	text   string
}

type block struct {
	line int
	info string // what follows the opening fence
	text string
}

func readPages(t *testing.T) map[string]page {
	pages := map[string]page{}
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		names, err := filepath.Glob(filepath.Join(root, pattern))
		expect.Must(t, err)
		for _, name := range names {
			text, err := os.ReadFile(name)
			expect.Must(t, err)
			path := strings.TrimPrefix(filepath.ToSlash(name), root+"/")
			pages[path] = parsePage(path, string(text))
		}
	}
	if len(pages) == 0 {
		t.Fatal("found no pages")
	}
	return pages
}

func parsePage(path, markdown string) page {
	p := page{path: path}
	var open *block
	var indent string
	for i, text := range strings.Split(markdown, "\n") {
		before, info, fence := strings.Cut(text, "```")
		fence = fence && strings.TrimSpace(before) == ""
		switch {
		case fence && open == nil:
			open, indent = &block{line: i + 1, info: strings.TrimSpace(info)}, before
		case fence:
			p.blocks, open = append(p.blocks, *open), nil
		case open != nil:
			open.text += strings.TrimPrefix(text, indent) + "\n"
		default:
			p.prose = append(p.prose, line{i + 1, text})
		}
	}
	return p
}
