package labels

import (
	"maps"
	"strings"
	"testing"

	k8slabels "k8s.io/apimachinery/pkg/labels"
)

func TestOnlyADeletedLineRemovesALabel(t *testing.T) {
	const start = "rack=r7\nzone=a\nold=1\n"
	// Each step is the content of two files, parted by "|", and the labels that result.
	for name, steps := range map[string][][2]string{
		"no equals sign":        {{"rack r7\nzone=b\n", "rack=r7,zone=b"}, {"zone=b\n", "zone=b"}},
		"bad value":             {{"rack=r 8\nzone=a\n", "rack=r7,zone=a"}, {"rack=r8\nzone=a\n", "rack=r8,zone=a"}},
		"quoted line":           {{"\"rack=r7\"\nzone=a\n", "rack=r7,zone=a"}},
		"bad key":               {{"ra ck=r7\nzone=b\nold=1\n", "old=1,rack=r7,zone=b"}, {"zone=b\nra ck=r7\n", "rack=r7,zone=b"}, {"zone=b\n", "zone=b"}},
		"one typo for another":  {{"=r7\nzone=a\nold=1\n", "old=1,rack=r7,zone=a"}, {"r@ck=r7\nzone=a\nold=1\n", "old=1,rack=r7,zone=a"}},
		"not UTF-8":             {{"r\xe4ck=r7\nzone=\xe4\nold=1\n", "old=1,rack=r7,zone=a"}},
		"lines joined":          {{"rack=r7zone=a\nold=1\n", "old=1,rack=r7,zone=a"}},
		"cut short in a key":    {{"rack=r7\nzo", "old=1,rack=r7,zone=a"}},
		"cut short after a key": {{"rack=r7\nzone", "old=1,rack=r7,zone=a"}},
		"another format":        {{`{"rack": "r7", "zone": "a"}`, "old=1,rack=r7,zone=a"}},
		"an old bad line": {
			{"my labels\n" + start, "old=1,rack=r7,zone=a"}, {"my labels\nra ck=r7\nzone=a\nold=1\n", "old=1,rack=r7,zone=a"},
			{"my labels\nzone=a\nold=1\n", "old=1,zone=a"}, {"my labels\nzone=a\n", "zone=a"},
		},
		"fixed by a new line": {
			{"ra ck=r7\nzone a\nold=1\n", "old=1,rack=r7,zone=a"}, {"ra ck=r7\nzone a\nrack=r8\nzone=b\n", "rack=r8,zone=b"},
			{"ra ck=r7\nzone a\nzone=b\n", "zone=b"},
		},
		"a bad override":                 {{start + "|rack=r8\n", "old=1,rack=r8,zone=a"}, {start + "|rack r8\n", "old=1,rack=r8,zone=a"}, {start + "|", "old=1,rack=r7,zone=a"}},
		"a typo that spells another key": {{start + "rack-row=2\n", "old=1,rack-row=2,rack=r7,zone=a"}, {start + "rack row=2\n", "old=1,rack-row=2,rack=r7,zone=a"}},
		"oversized":                      {{strings.Repeat("#", maxFileBytes+1), "unknown"}, {"ra ck=r7\nzone=a\n", "old=1,rack=r7,zone=a"}},
		"not labels":                     {{strings.Repeat("bad\n", maxBadLines+1), "unknown"}, {"zone=a\n", "zone=a"}},
		"emptied":                        {{"", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			keeper := NewKeeper(read(t, map[string]string{"a": start}).Labels)
			for _, step := range steps {
				a, b, _ := strings.Cut(step[0], "|")
				reading := read(t, map[string]string{"a": a, "b": b})
				keeper.Update(reading)
				for range 2 {
					result := keeper.Update(reading)
					got := k8slabels.Set(result.Labels).String()
					if result.Labels == nil {
						got = "unknown"
					}
					if got != step[1] {
						t.Fatalf("after %.80q the labels are %s; want %s", step[0], got, step[1])
					}
				}
			}
		})
	}
}

func TestAFileCaughtHalfWrittenRemovesNothing(t *testing.T) {
	whole := read(t, map[string]string{"a": clean})
	keeper := NewKeeper(whole.Labels)
	for _, files := range []map[string]string{{"a": ""}, {"a": "example.com/rack=r7\n"}, nil} {
		if got := keeper.Update(read(t, files)); !maps.Equal(got.Labels, whole.Labels) || got.Warnings != nil {
			t.Errorf("with %q, got %+v", files, got)
		}
		keeper.Update(whole)
	}
}

func TestKeptLabelsAreNamed(t *testing.T) {
	got := NewKeeper(map[string]string{"rack": "r7"}).Update(read(t, map[string]string{"a": "rack r7\n"})).Warnings
	if len(got) != 2 || !strings.HasPrefix(got[0], "labels.d/a:1") || !strings.HasSuffix(got[1], "keep their last value: rack") {
		t.Errorf("got %q", got)
	}
}
