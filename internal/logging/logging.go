// Package logging sets up the structured log of the agent and the coordinator.
package logging

import (
	"fmt"
	"io"
	"log/slog"
	"strings"

	"k8s.io/klog/v2"
)

// New returns a JSON logger, and sends client-go's messages through it too.
func New(out io.Writer, level slog.Leveler) *slog.Logger {
	// client-go never logs at the debug level, because its verbose output includes request bodies.
	klog.SetSlogLogger(slog.New(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: atLeastInfo{level}})))
	return slog.New(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: level}))
}

type atLeastInfo struct{ slog.Leveler }

func (l atLeastInfo) Level() slog.Level { return max(l.Leveler.Level(), slog.LevelInfo) }

// ParseLevel reads a log level, ignoring case. An empty name means info.
func ParseLevel(name string) (slog.Level, error) {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "debug":
		return slog.LevelDebug, nil
	case "", "info":
		return slog.LevelInfo, nil
	case "warn", "warning":
		return slog.LevelWarn, nil
	case "error":
		return slog.LevelError, nil
	}
	return slog.LevelInfo, fmt.Errorf("%q is not a log level: use debug, info, warn or error", name)
}
