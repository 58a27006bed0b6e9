package token

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
)

// simply runs a test on three members, with a clock that moves only when the test sleeps.
func simply(t *testing.T, test func(t *testing.T, a, b, c *testMember)) {
	synctest.Test(t, func(t *testing.T) {
		m := newCluster(t, 3, Method{simpleTTL: testTTL}).members
		test(t, m[0], m[1], m[2])
	})
}

// everywhere logs in, and has all members catch up.
func everywhere(members ...*testMember) string {
	token := members[0].login()
	for _, m := range members {
		m.expect(token, nil, "fresh")
	}
	return token
}

func TestALaggingMemberCatchesUpOnceForAFreshToken(t *testing.T) {
	simply(t, func(t *testing.T, a, b, _ *testMember) {
		for range 3 {
			if caller := b.expect(a.login(), nil, "fresh").Caller; caller.User != "ann" || caller.CredentialId != 7 {
				t.Errorf("caller %v", caller)
			}
		}
		if entries := len(a.c.log) - 1; entries != 1 || b.catchUps != 1 {
			t.Errorf("%d entries and %d catch-ups, want one for the signing key", entries, b.catchUps)
		}
	})
}

func TestForgedSimpleTokens(t *testing.T) {
	simply(t, func(t *testing.T, a, b, _ *testMember) {
		token := a.login()
		claims, _ := parseSimple(token)
		b.expect(simpleToken{Cluster: claims.Cluster, FirstDeadlineMs: claims.FirstDeadlineMs}.Sign(nil), auth.ErrInvalidToken, "no key yet")
		a.expect(token, nil, "whole")
		for i := range token {
			a.expect(token[:i], auth.ErrInvalidToken, "truncated")
			a.expect(token[:i]+string(token[i]^1)+token[i+1:], auth.ErrInvalidToken, "altered")
		}
		a.expect(token+"\n", auth.ErrInvalidToken, "spelt another way")
		a.expect(strings.Repeat("A", maxTokenBytes+1), auth.ErrInvalidToken, "huge")
		a.expect(claims.Sign(NewSigningKey()), auth.ErrInvalidToken, "another key")
		state, _ := a.Auth()
		claims.Cluster++
		a.expect(claims.Sign(state.SigningKey()), auth.ErrInvalidToken, "another cluster")
	})
}

func TestEnablingAuthAnewEndsSimpleTokens(t *testing.T) {
	simply(t, func(t *testing.T, a, _, _ *testMember) {
		token := everywhere(a)
		for _, change := range []*command.AuthChange{
			{Change: &command.AuthChange_Disable{}},
			{Change: &command.AuthChange_Enable_{Enable: &command.AuthChange_Enable{SigningKey: NewSigningKey()}}},
		} {
			if err := a.ChangeAuth(t.Context(), change); err != nil {
				t.Fatal(err)
			}
			a.expect(token, auth.ErrInvalidToken, "though it was cached")
		}
	})
}

func TestATokenInUseOutlivesTheMemberThatSawIt(t *testing.T) {
	simply(t, func(_ *testing.T, a, b, c *testMember) {
		token := everywhere(a, b, c)
		for range 3 {
			time.Sleep(testTTL - 5*time.Second)
			a.expect(token, nil, "in use")
		}
		time.Sleep(2 * maxInterval)
		a.c.locked(func() { a.cutOff = true })
		time.Sleep(testTTL / 2)
		b.expect(token, nil, "on another member")
	})
}

func TestAMemberAsksBeforeItCallsATokenExpired(t *testing.T) {
	simply(t, func(_ *testing.T, a, b, c *testMember) {
		token := everywhere(a, b, c)
		a.c.locked(func() { c.cutOff = true })
		release := a.Hold(a.expect(token, nil, "opening a stream"), func() { t.Error("the stream is ended") })
		defer release()
		time.Sleep(3 * testTTL)
		c.expect(token, ErrUnsure, "cut off")
		a.c.locked(func() { c.cutOff = false })
		c.expect(token, nil, "the moment that the link is back")
	})
}

func TestAForgottenDeadlineIsNoProofOfAnEnd(t *testing.T) {
	for _, cutOffFor := range []time.Duration{testTTL + 12*time.Second, 3 * testTTL} {
		simply(t, func(_ *testing.T, a, b, c *testMember) {
			held, idle := everywhere(a, b, c), everywhere(a, b, c)
			release := a.Hold(a.expect(held, nil, "opening a stream"), func() { t.Error("the stream is ended") })
			defer release()
			time.Sleep(2 * testTTL)
			c.expect(idle, auth.ErrInvalidToken, "idle, as a majority confirms")
			a.c.locked(func() { c.cutOff = true })
			time.Sleep(cutOffFor)
			c.expect(held, ErrUnsure, "cut off")
			a.c.locked(func() { c.cutOff = false })
			c.expect(held, nil, "the moment that the link is back")
			c.expect(idle, auth.ErrInvalidToken, "still idle")
		})
	}
}

func TestARestartOfAllNeitherEndsNorRevivesAToken(t *testing.T) {
	simply(t, func(_ *testing.T, a, b, c *testMember) {
		used, idle := everywhere(a, b, c), everywhere(a, b, c)
		a.expect(idle, nil, "its last use")
		for range 2 {
			time.Sleep(testTTL - time.Second)
			a.expect(used, nil, "in use")
		}
		for _, m := range a.c.members {
			m.stop()
		}
		b.start()
		c.start()
		b.expect(used, nil, "after the restart")
		b.expect(idle, auth.ErrInvalidToken, "after the restart")
	})
}

func TestIdleMembersAndExpiredTokensCauseNoTraffic(t *testing.T) {
	simply(t, func(t *testing.T, a, b, c *testMember) {
		token := everywhere(a, b, c)
		time.Sleep(2 * testTTL)
		a.expect(token, auth.ErrInvalidToken, "idle")
		asks := func() (n int) {
			a.c.locked(func() { n = a.asks + b.asks + c.asks })
			return n
		}
		before := asks()
		for range 100 {
			time.Sleep(time.Second)
			a.expect(token, auth.ErrInvalidToken, "again")
		}
		if n := asks() - before; n != 0 {
			t.Errorf("%d more calls between members", n)
		}
	})
}

func FuzzSimple(f *testing.F) {
	key := []byte("key")
	genuine := simpleToken{Cluster: 1, Index: 2, ID: 3, FirstDeadlineMs: 4, CredentialID: 5, User: "ann"}.Sign(key)
	f.Add(genuine)
	f.Fuzz(func(t *testing.T, token string) {
		if s, ok := parseSimple(token); (ok && s.Verify(token, key)) != (token == genuine) {
			t.Fatalf("%q is misjudged", token)
		}
	})
}
