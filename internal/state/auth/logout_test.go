package auth

import (
	"errors"
	"testing"

	"github.com/quoinkv/quoin/internal/disk/pebblestore/tabletest"
	"github.com/quoinkv/quoin/internal/state/command"
)

var logout = &change{Change: &command.AuthChange_Logout_{Logout: &command.AuthChange_Logout{}}}

func loginAt(user string, credential, index, id uint64) *command.Caller {
	return &command.Caller{Proof: command.Caller_CREDENTIAL, User: user, CredentialId: credential, LoginIndex: index, LoginId: id}
}

func TestOnlyALoginLogsOut(t *testing.T) {
	s := withAnn(t)
	for caller, want := range map[*command.Caller]error{
		nil: ErrUserEmpty, loginAt("ann", 9, 5, 1): ErrInvalidToken, loginAt("ann", 2, 0, 0): ErrNoLogin, loginAt("ann", 2, 5, 1): nil,
		command.Internal(): ErrNoLogin, {Proof: command.Caller_CERTIFICATE, User: "ann"}: ErrNoLogin,
	} {
		if next, _, err := s.Apply(tabletest.Tables{}, caller, logout); !errors.Is(err, want) || next.Revision() != s.Revision() {
			t.Errorf("%v: got %v at revision %d, want %v", caller, err, next.Revision(), want)
		}
	}
}

func TestLogoutsAreBoundedAndNoneIsUndone(t *testing.T) {
	s, rows := withAnn(t), tabletest.Tables{}
	s.Rewrite(rows)
	bare := len(rows)
	apply := func(c *command.Caller, ch *change) {
		t.Helper()
		var err error
		if s, _, err = s.Apply(rows, c, ch); err != nil {
			t.Fatalf("%v: %v", c, err)
		}
	}
	apply(loginAt(Root, 1, 3, 1), logout)
	for i := range uint64(maxLogouts) {
		apply(loginAt("ann", 2, 10+i, 1), logout)
	}
	rewritten := tabletest.Tables{}
	s.Rewrite(rewritten)
	loaded, err := Load(rows)
	if err != nil || len(rows) != bare+maxLogouts || len(rewritten) != len(rows) || loaded.logouts != maxLogouts {
		t.Fatalf("%d rows, %d rewritten, from %d: %v", len(rows), len(rewritten), bare, err)
	}
	for caller, want := range map[*command.Caller]error{
		loginAt("ann", 2, 10, 1): ErrInvalidToken, loginAt("ann", 2, 11, 1): ErrInvalidToken, loginAt(Root, 1, 3, 1): ErrInvalidToken,
		loginAt("ann", 2, 9, 2):  ErrInvalidToken, // the price of the bound
		loginAt("ann", 2, 11, 2): nil, loginAt(Root, 1, 2, 2): nil, loginAt(Root, 1, 11, 1): nil,
	} {
		if live, again := s.Identify(caller), loaded.Identify(caller); !errors.Is(live, want) || !errors.Is(again, want) {
			t.Errorf("%v: got %v, and %v from the rows, want %v", caller, live, again, want)
		}
	}
	for _, ch := range []*change{setPassword("ann", 3), deleteUser("ann")} {
		s = loaded
		if apply(command.Internal(), ch); s.logouts != 1 || len(rows) > bare+1 {
			t.Errorf("%v leaves %d logouts in %d rows", ch, s.logouts, len(rows))
		}
	}
}
