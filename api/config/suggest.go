package config

import (
	"fmt"
	"strings"
)

// suggest returns a hint with the valid word that is closest to typed, or with all valid words if none is close.
func suggest(typed string, words []string) string {
	// Three edits cover two swapped letters and one more typo. More would suggest unrelated words.
	best, bestDistance := "", min(3, len(typed)/2)+1
	for _, word := range words {
		if d := editDistance(strings.ToLower(typed), strings.ToLower(word)); d < bestDistance {
			best, bestDistance = word, d
		}
	}
	if best == "" {
		return "use one of " + strings.Join(words, ", ")
	}
	return fmt.Sprintf("did you mean %q?", best)
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal, row[j+1] = row[j+1], min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
