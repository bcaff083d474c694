//! Our generated types against the `rdma-sys` crate's, for everything that crosses the function table.

use std::mem::offset_of;

use offramp_sys::verbs as ours;

macro_rules! same_layout {
    ($($name:ident { $($($field:ident).+),* })*) => {$(
        let name = stringify!($name);
        assert_eq!(size_of::<ours::$name>(), size_of::<rdma_sys::$name>(), "the size of {name}");
        assert_eq!(align_of::<ours::$name>(), align_of::<rdma_sys::$name>(), "the alignment of {name}");
        $(assert_eq!(
            offset_of!(ours::$name, $($field).+),
            offset_of!(rdma_sys::$name, $($field).+),
            "{name}.{}", stringify!($($field).+),
        );)*
    )*};
}

#[test]
fn both_providers_agree_on_every_layout() {
    same_layout! {
        ibv_device { name }
        ibv_context { device, ops, cmd_fd, async_fd }
        ibv_context_ops { poll_cq, req_notify_cq, post_send }
        ibv_device_attr { max_mr_size, max_qp_wr, max_cqe, max_qp_rd_atom, max_qp_init_rd_atom }
        ibv_pd { context }
        ibv_mr { addr, length, lkey, rkey }
        ibv_comp_channel { fd }
        ibv_cq { context, cqe }
        ibv_qp { context, qp_num }
        ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge }
        ibv_qp_init_attr { send_cq, recv_cq, cap, qp_type, sq_sig_all }
        ibv_sge { addr, length, lkey }
        ibv_send_wr { wr_id, next, sg_list, num_sge, opcode, send_flags, wr.rdma.remote_addr, wr.rdma.rkey }
        ibv_wc { wr_id, status }
        rdma_event_channel { fd }
        rdma_cm_id { verbs, channel, qp, route }
        rdma_conn_param { private_data, private_data_len, responder_resources, initiator_depth, retry_count, rnr_retry_count }
        rdma_cm_event { id, event, status, param.conn }
    }
    assert!(ours::PROVIDER == "rdma-sys" && ours::functions().is_ok());
}
