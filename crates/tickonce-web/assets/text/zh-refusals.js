// Mistakes, warnings and refusals in Chinese, by their codes.

import { span } from "./zh-schedule.js";
import { byCode } from "./zh-server.js";

/** @import { ByCode, Why } from "./zh-server.js" */

/** @param {string[]} words @param {string} separator */
const quoted = (words, separator) => words.map((word) => `\`${word}\``).join(separator);
const LENGTH = "请填写带单位的时长，如 `90s`、`5m` 或 `1h30m`";
const TIME = "请填写带时区的日期和时间，如 `2030-01-31T09:00:00Z`";

/** What a key of this kind takes. @param {Why} key */
function wanted({ kind, least, most, choices, example }) {
  if (kind === "duration") return `${LENGTH}${least ? `，且不短于 ${span(least)}` : ""}，最长 100 年。`;
  if (kind === "number") return most ? `请填写 ${least} 到 ${most} 之间的整数。` : `请填写不小于 ${least} 的整数。`;
  if (kind === "choice") return `请从 ${quoted(choices, "、")} 中选择。`;
  if (kind === "flag") return "请填写 `true` 或 `false`。";
  if (kind === "time") return `${TIME}，或另行设置时区。`;
  const shown = typeof example === "string" ? example : JSON.stringify(example ?? "");
  return example ? `此值无效，示例：\`${shown}\`。` : "此值为空、过长或含有不允许的内容。";
}

/** @param {string} name @param {string} values */
const cronField = (name, values) =>
  `cron 表达式的“${name}”字段有误。可用 ${values}，以及 \`*\`、范围（\`-\`）、步长（\`/\`）和列表（\`,\`）。`;

/** @type {ByCode} */
const FINDINGS = {
  value: wanted,
  needs: ({ needs, needed_value: value }) =>
    needs &&
    `只有${value ? `当 \`${needs[0]}\` 为 \`${value}\` 时` : `设置了 ${quoted(needs, " 或 ")} 后`}，此项才会生效；请补充设置，或清空此项。`,
  incomplete: ({ required }) => `缺少必填项${required?.length > 0 ? ` ${quoted(required, "、")}` : ""}；请补充完整。`,
  unknown_key: "没有这个配置项；请检查拼写。",
  name: "名称不能为空，不能过长，也不能含有控制字符。",
  taken: "该名称已被使用。",
  no_schedule: "缺少调度规则；请选择一种并填写。",
  two_schedules: "只能有一种调度规则。",
  no_work: "缺少执行内容；请填写命令或 HTTP 请求。",
  two_works: "只能有一种执行内容。",
  too_large: "执行内容与载荷合计过大；请将大段内容移到文件中。",

  cron: "无法识别此 cron 表达式。示例：`0 2 * * *` 表示每天 02:00。",
  cron_fields:
    "cron 表达式的字段数不对：Unix 为 5 个（分、时、日、月、周），Spring 在前面加“秒”，Quartz 还可在最后加“年”。",
  cron_ambiguous: "Spring 和 Quartz 对此表达式的理解不同；请选择 cron 方言。",
  cron_question_mark: "Quartz 要求“日”和“周”两个字段中恰好有一个是 `?`。",
  cron_second: cronField("秒", "0–59"),
  cron_minute: cronField("分", "0–59"),
  cron_hour: cronField("时", "0–23"),
  cron_date: cronField("日", "1–31、`L`"),
  cron_month: cronField("月", "1–12、JAN–DEC"),
  cron_weekday: cronField("周", "0–7（Quartz 为 1–7）、SUN–SAT"),
  cron_year: cronField("年", "1970–9999"),

  shards_and_every_node: "“分片”与“在每个节点上运行”不能同时使用。",
  bounds_at_start: "随节点启动的任务不能设置分片、起止时间、触发次数或排除日历。",
  zone_without_start: "带时区的固定频率需要开始时间；请设置开始时间，或去掉时区。",
  carry_on_and_lock: "`carry_on` 与锁不能同时使用，否则锁转给他人后它仍会运行。",
  carry_on_and_limit: "`carry_on` 与并发限制不能同时使用，否则名额转给他人后它仍会运行。",
  hand_over_per_node: "它的每次运行都属于特定节点，无法移交；请去掉 `hand_over`。",
  own_name: "不能填写任务自己的名称。",
  end_before_start: "结束时间早于开始时间。",
  jitter_past_deadline: "随机延迟可能耗尽整个截止期限；请缩短随机延迟，或延长截止期限。",
  two_pointers: "`limit` 与 `rate_limit` 的 `by` 必须相同。",
  lane_and_limit: "通道与限制不能同时使用；如需共享限制，请为其命名。",
  lock_settings:
    "锁的设置相互冲突：`at_least` 不能大于 `at_most`；`limit` 为 1–256，ShedLock 布局只能为 1；`wait` 不能与 `at_least` 或 ShedLock 布局同用。",
  shell_and_array: "以数组给出的命令不经过 shell；请清空此项，或把命令写成一个字符串。",
  needs_clean_env: "命令已能得到节点的全部变量；请启用干净环境，或清空此项。",
  payload_unsent: "载荷不会被发送：它只用于没有请求体的 POST、PUT 和 PATCH。",
  not_for_executors: "此项不适用于 xxl-job 任务；请改用 `xxl_job` 中的 `params` 或 `route`，或清空此项。",

  never_fires: "按此设置，任务永远不会触发；请检查日期、起止时间和排除日历。",
  past: "该时间已过去；若尚未触发过，任务默认会立即运行。",
  long_step: "步长超出了该字段的范围，只有第一个值会匹配；固定间隔请改用固定频率。",
  lock_outlasts_period: "`at_least` 不短于任务的周期，下一次触发可能因锁仍被占用而跳过；请缩短它。",
  tilde: "这里只展开 `~` 和 `~/`，不展开 `~NAME`；请填写完整路径。",
  program_with_space: "数组的第一项会整体作为程序名；请把每个参数单列一项。",
  only_with_allow_commands: "只有以 --allow-commands 启动的节点才能运行这一执行内容。",

  executes: "此项决定节点执行的内容，需要管理员角色，且节点须以 --allow-commands 启动。",
  secrets: "此修改会把隐藏的值或节点的变量发往新的位置；请重新填写这些值，或在任务文件中修改。",
  account_name: "名称最多 64 字节，只能含字母、数字、空格和 . _ - @ +。",
  password: "密码须为 8 到 256 个字符。",
  wrong_password: "当前密码不正确。",
  sign_in: "名称、密码或令牌不正确。",
  too_many_guesses: "尝试次数过多，请稍后再试。",
  link_spent: "此链接已使用或已过期；请登录，或用 `tickonce users add` 添加管理员。",
  last_admin: "这是最后一位管理员；请先将另一位用户设为管理员。",
  time: `${TIME}。`,
  bad_for: `${LENGTH}。`,
  bad_delay: `${LENGTH}。`,
  bad_expires_in: `${LENGTH}，介于 1 秒到 100 年之间。`,
  bad_from: "补跑须从过去的时间开始且早于结束时间，并且只适用于 cron 或固定频率的任务。",
  bad_payload: "载荷过大，或嵌套过深。",
};

/** For a refusal that has only its general code. @type {Record<string, string | undefined>} */
const KINDS = {
  invalid: "输入无效",
  unauthenticated: "请先登录",
  forbidden: "没有权限",
  not_found: "未找到",
  conflict: "与当前状态冲突",
  changed: "内容已被他人改动，请重新查看",
  too_large: "请求过大",
  too_many: "数量已达上限",
  unavailable: "存储或节点暂时不可用",
};

/** The server's words follow where no code says as much. @param {string} message @param {Why | null} [why] */
export function refusalInChinese(message, why, code = "") {
  const kind = KINDS[code];
  return (why && byCode(FINDINGS, why)) || (kind ? `${kind}（${message}）` : message);
}
