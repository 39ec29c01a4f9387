//! Which member of a Shared Subscription gets a message.

/// Why a member that is online is not given a message.
pub struct Ineligible {
    pub has_room: bool,
    pub may_read: bool,
}

/// `reader` is the first member that is online and may read the message, if any is.
pub enum Choice<Member, Fit> {
    Give(Member, Fit),
    /// No member has room, so the message holds up nobody.
    Wait {
        reader: Option<Member>,
    },
    /// Only members that may not read it have room. It is to be set aside, so that those behind it can go.
    PassOver {
        reader: Option<Member>,
    },
}

/// The first of the members that are `online`, in the order of their turns, that has room and may read the message.
#[inline]
pub fn choose<Member: Copy, Fit>(
    online: impl Iterator<Item = Member>,
    mut judge: impl FnMut(Member) -> Result<Fit, Ineligible>,
) -> Choice<Member, Fit> {
    let (mut reader, mut holds_up) = (None, false);
    for member in online {
        match judge(member) {
            Ok(fit) => return Choice::Give(member, fit),
            Err(Ineligible { may_read: true, .. }) => reader = reader.or(Some(member)),
            Err(Ineligible { has_room, .. }) => holds_up |= has_room,
        }
    }
    if holds_up { Choice::PassOver { reader } } else { Choice::Wait { reader } }
}
