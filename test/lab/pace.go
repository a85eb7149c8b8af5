package lab

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	// Past this load for each core, kubelets and proxies start to miss their own deadlines.
	maxLoadPerCore = 4
	// stagger is the pause between two tests' starts, which lets the first one show in the load average.
	stagger = 2 * time.Second
)

// Pacer lets tests run at once for as long as the machine keeps up, and else one at a time. The zero value is ready.
type Pacer struct {
	turn    sync.Mutex
	running atomic.Int32
}

// Admit returns when the test may start.
func (p *Pacer) Admit(t testing.TB) {
	p.turn.Lock()
	defer p.turn.Unlock()
	for p.running.Load() > 0 {
		if time.Sleep(stagger); !overloaded() {
			break
		}
	}
	p.running.Add(1)
	t.Cleanup(func() { p.running.Add(-1) })
}

func overloaded() bool {
	text, err := os.ReadFile("/proc/loadavg")
	var load float64
	if err == nil {
		_, err = fmt.Sscan(string(text), &load)
	}
	return err == nil && load > float64(maxLoadPerCore*runtime.NumCPU())
}

var parallelTests Pacer

// Parallel is t.Parallel for tests that share the lab, with a [Pacer].
func Parallel(t *testing.T) {
	t.Parallel()
	parallelTests.Admit(t)
}
