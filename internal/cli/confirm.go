package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
)

// confirm returns nil if the command may go on: with --yes, or once the person at the terminal has agreed.
// The question ends in a question mark, and may follow lines that say what is at stake. confirm escapes it.
func (a *app) confirm(yes bool, question string) error {
	if yes {
		return nil
	}
	if _, ok := terminal(a.stdin); !ok {
		return usageErrorf("%s There is no terminal to ask on, so nothing was changed: give --yes to go on", question)
	}
	fmt.Fprintf(a.stderr, "%s [y/N] ", escapeLines(question))
	answer, err := untilInterrupted(func() (string, error) { return bufio.NewReader(a.stdin).ReadString('\n') })
	if err != nil {
		fmt.Fprintln(a.stderr)
	} else if answer = strings.ToLower(strings.TrimSpace(answer)); answer == "y" || answer == "yes" {
		return nil
	}
	return errors.New("not confirmed, so nothing was changed")
}

// untilInterrupted waits for a read from the terminal. Run catches the first signal, which would leave the read waiting.
func untilInterrupted(read func() (string, error)) (string, error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var text string
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return text, err
	case <-ctx.Done():
		return "", errors.New("interrupted")
	}
}
